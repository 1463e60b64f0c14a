use anyhow::Result;
use serde_json::json;
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::lock::Mutex;
use zk_recipes_tests::{certificates, tls_server};

use crate::{Site, finish};

#[tokio::test]
async fn nodes_are_written_read_listed_and_removed() -> Result<()> {
    let site = Site::new().await?;
    for words in ["create -p /a/b one", "create /a-z", "create /a/b/c", "set /a/b/c -5"] {
        assert_eq!(site.run(words).await?, (0, String::new()), "{words}");
    }
    assert_eq!(site.run("get /a/b").await?.1, "one\n");
    assert_eq!(site.run("ls /a/").await?.1, "b\n");
    assert_eq!(site.run("tree /").await?.1, "/\n  a\n    b = one\n      c = -5\n  a-z\n");
    assert_eq!(site.json("get /a/b").await?, json!({"path": "/a/b", "version": 0, "data": "one"}));
    assert_eq!(site.json("ls /").await?, json!(["a", "a-z"]));
    for words in [
        "set /a x --if-version 3",
        "rm /a",
        "rm -r /",
        "rm -r /a/",
        "tree /absent",
        "set /a --file /dev/zero",
    ] {
        assert_eq!(site.run(words).await?.0, 1, "{words}");
    }
    assert_eq!(site.run("rm -r /a").await?.0, 0);
    assert_eq!(site.client.children("/").await?, ["a-z"]);
    Ok(())
}

#[tokio::test]
async fn stored_control_characters_never_come_out_raw() -> Result<()> {
    let site = Site::new().await?;
    let nasty = "a\u{1b}[2J\r\u{7f}\u{9b}\u{202e}z";
    site.client.create("/services/api/bad", nasty).with_parents().await?;
    let _guard = Mutex::new(&site.client, "/lock").with_identity(nasty).lock().await?;
    let _instance = ServiceRegistry::new(&site.client, "/services")
        .register(ServiceInstance::new("api", nasty, 1))
        .await?;
    for words in
        ["get /services/api/bad", "tree /", "holders /lock", "leader /lock", "services api"]
    {
        for format in ["", " --json"] {
            let (code, output) = site.run(&format!("{words}{format}")).await?;
            assert!(code == 0 && output.contains("[2J"), "{words}: {output:?}");
            assert!(
                output.chars().all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()),
                "{words}: {output:?}"
            );
        }
    }
    assert_eq!(site.json("holders /lock").await?[0]["identity"], nasty);
    assert_eq!(site.run("get --raw /services/api/bad").await?.1, nasty);
    site.client.create("/binary", [0xff, 0]).await?;
    assert_eq!(site.json("get /binary").await?["data_base64"], "/wA=");
    Ok(())
}

#[tokio::test]
async fn services_are_listed() -> Result<()> {
    let site = Site::new().await?;
    let instance = ServiceInstance::new("api", "10.0.0.5", 80).with_id("i1");
    let _registration = ServiceRegistry::new(&site.client, "/services").register(instance).await?;
    assert_eq!(site.run("services").await?.1, "api\n");
    assert_eq!(site.run("services api").await?.1, "i1  http://10.0.0.5:80\n");
    assert_eq!(site.json("services api").await?[0]["port"], 80);
    Ok(())
}

#[tokio::test]
async fn credentials_come_from_the_environment_and_are_never_shown() -> Result<()> {
    let site = Site::new().await?;
    let as_user =
        async |auth: &str, words| finish(site.zkr(words, None).env("ZK_AUTH", auth)).await;
    as_user("digest:me:pass:word", "create /private secret").await?;
    assert_eq!(as_user("digest:me:pass:word\n", "get /private").await?.1, "secret\n");
    assert!(site.run("get /private").await?.1.contains("not authorized"));
    let (code, output) = as_user("me:hunter2", "ls /").await?;
    assert!(
        code == 1 && output.contains("digest:user:password") && !output.contains("hunter2"),
        "{output}"
    );
    assert!(site.run("ls / --tls-ca /dev/null").await?.1.contains("no PEM certificate"));
    Ok(())
}

#[tokio::test]
async fn tls_files_reach_a_server_that_requires_them() -> Result<()> {
    let (site, folder) = (Site::new().await?, certificates()?);
    let server = tls_server(folder.path(), "need").await?;
    let hosts = format!("localhost:{}", server.secure_address().unwrap().port());
    let run = async |words: &str| {
        finish(site.zkr(words, None).env("ZK_CONNECT", &hosts).current_dir(&folder)).await
    };
    let me = "--tls-cert me.pem --tls-key me.key";
    assert_eq!(run(&format!("create /a secret --tls-ca ca.pem {me}")).await?.0, 0);
    assert_eq!(run(&format!("get /a --tls-ca ca.pem {me}")).await?, (0, "secret\n".into()));
    let (code, status) = run(&format!("status --tls-ca ca.pem {me}")).await?;
    assert!(code == 0 && status.contains("standalone"), "{status}");
    assert_eq!(run("ls / --tls-ca ca.pem").await?.0, 1);
    let (code, output) = run(&format!("ls / --tls-ca other.pem {me}")).await?;
    assert!(code == 1 && output.contains("UnknownIssuer"), "{output}");
    Ok(())
}

#[tokio::test]
async fn an_acl_is_set_on_a_whole_subtree() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a/b/c", "").with_parents().await?;
    site.expect("acl /a -r --set world:anyone:ra", 0, &["3 nodes set"]).await?;
    site.expect("acl /a/b/c", 0, &["world:anyone:ra\n"]).await
}

#[tokio::test]
async fn options_come_from_the_environment_unless_they_are_given() -> Result<()> {
    let site = Site::new().await?;
    let run = async |words: &str, name, value| {
        crate::finish(site.zkr(words, None).env(name, value)).await
    };
    let (code, output) = run("ls /", "ZK_SESSION_TIMEOUT", "5").await?;
    assert!(code == 1 && output.contains("ZK_SESSION_TIMEOUT: it needs a unit"), "{output}");
    let (code, output) = run("ls /", "ZK_AUTH", "me:hunter2").await?;
    assert!(code == 1 && output.contains("ZK_AUTH") && !output.contains("hunter2"), "{output}");
    let create = format!("create /a {}", "x".repeat(500));
    assert!(run(&create, "ZK_MAX_REQUEST_SIZE", "400").await?.1.contains("the limit is 400"));
    assert_eq!(
        run(&format!("{create} --max-request-size 900"), "ZK_MAX_REQUEST_SIZE", "400").await?.0,
        0
    );
    Ok(())
}

#[tokio::test]
async fn the_lead_is_transferred_and_the_old_command_has_ended_first() -> Result<()> {
    let site = Site::new().await?;
    let mut candidates = Vec::new();
    for (count, id) in (1..).zip(["n1", "n2", "n3"]) {
        let script = "trap '' TERM; echo $$; while :; do sleep 1; done";
        candidates.push(site.start(&format!("elect /e --id {id}"), Some(script))?);
        let stands = async || site.client.children("/e").await.is_ok_and(|it| it.len() == count);
        zk_recipes_testkit::eventually("it stands", stands).await?;
    }
    let old = candidates[0].line().await?;
    site.expect("transfer /e n9", 1, &["no candidate has the id"]).await?;
    let (transferred, overlaps) = tokio::join!(site.run("transfer /e n3"), async {
        candidates[2].line().await.map(|_| crate::is_running(&old))
    });
    assert_eq!((transferred?, overlaps?), ((0, "n3\n".into()), false));
    Ok(())
}
