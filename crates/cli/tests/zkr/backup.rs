//! `export` and `import`.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tempfile::NamedTempFile;
use zk_recipes::{Acl, Client, CreateMode, Permission, Transaction};
use zk_recipes_testkit::{Op, TestServer, eventually};
use zk_recipes_tests::require_version;

use crate::{Site, finish};

impl Site {
    async fn run_as(&self, user: &str, words: &str) -> Result<(i32, String)> {
        finish(self.zkr(words, None).env("ZK_AUTH", format!("digest:{user}:secret"))).await
    }
}

/// The file, and the option that names it.
pub fn saved(text: &str) -> Result<(NamedTempFile, String)> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let option = format!("--file {}", file.path().display());
    Ok((file, option))
}

#[tokio::test]
async fn an_export_is_restored_elsewhere_with_its_bytes_and_acls() -> Result<()> {
    let (from, to) = (Site::new().await?, Site::new().await?);
    let bytes: Vec<u8> = (0..=255).collect();
    from.client.create("/app/shut/bytes", bytes.clone()).with_parents().await?;
    from.client.create("/app/größe \"1\"", "\u{feff}a\r\n\u{1b}\u{85}\u{2028}").await?;
    from.client.create("/app/me", "").mode(CreateMode::Ephemeral).await?;
    from.run_as("owner", "acl /app/shut --set auth::ra world:anyone:r").await?;
    let (code, export) = from.run_as("owner", "export /app").await?;
    assert_eq!((code, export.lines().count()), (0, 6), "{export}");
    let (code, output) = from.run("export /app").await?;
    assert!(output == export || code == 1 && output.contains("--no-acl"), "{output}");

    let (_file, file) = saved(&format!("\u{feff}{}", export.replace('\n', "\r\n")))?;
    let import = format!("import /new/copy {file}");
    to.expect(&import, 1, &["nothing was imported", "/new/copy/shut", "ZK_AUTH"]).await?;
    assert_eq!(to.client.exists("/new").await?, None);
    let done = "4 created, 0 updated, 0 unchanged, the counters of 1 node advanced\n";
    assert_eq!(to.run_as("mover", &import).await?, (0, done.into()));
    assert_eq!(to.client.get("/new/copy/shut/bytes").await?.value, bytes);
    assert_eq!(to.run_as("owner", "export /new/copy").await?, (0, export));
    assert_eq!(to.run("acl /new").await?.1, "world:anyone:cdrwa\n");
    Ok(())
}

#[tokio::test]
async fn import_shows_differences_and_overwrites_only_when_told_to() -> Result<()> {
    let site = Site::new().await?;
    for name in ["acl", "data", "other", "same"] {
        site.client.create(format!("/app/{name}"), "old").with_parents().await?;
    }
    let (_file, file) = saved(
        r#"{"path":"/acl","acl":["world:anyone:ra"]}
           {"path":"/data","data":"new"} {"path":"/new"} {"path":"/same","data":"old"}"#,
    )?;
    let (import, before) = (format!("import /app {file}"), site.run("export /").await?);
    let changes = "acl       /app/acl\ndata      /app/data\ncreate    /app/new\n";
    site.expect(&format!("{import} --dry-run"), 0, &[changes, "1 to create, 2 to update"]).await?;
    site.expect(&import, 1, &["2 nodes", "/app/acl", "--overwrite"]).await?;
    assert_eq!(site.run("export /").await?, before);

    let done = json!({ "created": 1, "updated": 2, "unchanged": 1, "counters": 0 });
    assert_eq!(site.json(&format!("{import} --overwrite")).await?, done);
    assert_eq!(site.run("get /app/data").await?.1, "new\n");
    assert_eq!(site.run("acl /app/acl").await?.1, "world:anyone:ra\n");
    assert_eq!(site.run("get /app/acl").await?.1, "old\n");
    assert_eq!(site.run("get /app/other").await?.1, "old\n");
    site.expect(&import, 0, &["0 created, 0 updated, 4 unchanged"]).await
}

#[tokio::test]
async fn import_writes_nothing_if_any_of_its_input_is_wrong() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/live", "").mode(CreateMode::Ephemeral).await?;
    for (last, words) in [
        (json!({ "path": "z" }), "line 2"),
        (json!({ "path": "/y/z" }), "children of /y"),
        (json!({ "path": "/z", "acl": ["ip:nonsense:r"] }), "refuse the entry ip:nonsense:r"),
        (json!({ "path": "/z", "next_sequence": 900_000_000 }), "that of /z alone 900000000"),
        (json!({ "path": "/z", "ttl": "40 years" }), "at most 34 years"),
        (json!({ "zkr_export": 3 }), "--partial"),
        (json!({ "path": "/live" }), "ephemeral"),
        (json!({ "path": "/live/z" }), "ephemeral"),
        (json!({ "path": "/z", "data": "x".repeat(1 << 20) }), "too large"),
    ] {
        let (_file, file) = saved(&format!("{}\n{last}", json!({ "path": "/a" })))?;
        site.expect(&format!("import / --overwrite {file}"), 1, &[words]).await?;
        assert_eq!(site.client.children("/").await?, ["live"]);
    }
    Ok(())
}

#[tokio::test]
async fn many_nodes_go_in_few_requests() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a", "").await?;
    let create = |_| site.client.create("/a/n-", "x").mode(CreateMode::PersistentSequential);
    try_join_all((0..1500).map(create).map(IntoFuture::into_future)).await?;
    site.client.delete("/a/n-0000000000").await?;
    let (_, export) = site.run("export /a --no-acl").await?;
    let (_file, file) = saved(&export)?;
    site.expect(&format!("import /b {file}"), 0, &["1500 created"]).await?;
    assert_eq!(site.run("export /b --no-acl").await?.1, export);
    let writes = site.proxy.requests(Op::Create) + site.proxy.requests(Op::Transaction);
    let has_batches = TestServer::shared().await?.version().await? >= (3, 5);
    assert!(!has_batches || writes < 100, "{writes}");
    Ok(())
}

#[tokio::test]
async fn numbers_go_on_where_they_were_even_in_a_file_that_does_not_say() -> Result<()> {
    let site = Site::new().await?;
    let next = async |parent: &str| {
        let create = site.client.create(format!("{parent}/n-"), "").with_parents();
        create.mode(CreateMode::PersistentSequential).await
    };
    for number in 0..20 {
        site.client.delete(next("/a/emptied").await?).await?;
        let item = next("/a/queue").await?;
        if !(10..15).contains(&number) {
            site.client.delete(item).await?;
        }
    }
    let export = site.run("export /a").await?.1;
    let (_file, file) = saved(&export)?;
    site.expect(&format!("import /b {file} --dry-run"), 0, &["counter   /b/emptied"]).await?;
    site.expect(&format!("import /b {file}"), 0, &["the counters of 2 nodes advanced"]).await?;
    site.expect(&format!("import /b {file}"), 0, &["8 unchanged\n"]).await?;
    assert_eq!(next("/b/queue").await?, "/b/queue/n-0000000020");
    assert_eq!(next("/b/emptied").await?, "/b/emptied/n-0000000020");

    site.expect(&format!("import /c {file} --counters numbered"), 0, &["of 1 node"]).await?;
    assert_eq!(next("/c/emptied").await?, "/c/emptied/n-0000000000");

    let (_file, file) = saved(&(export + r#"{"path":"/queue/n-0000000020"}"#))?;
    site.expect(&format!("import /e {file}"), 0, &["9 created"]).await?;
    assert_eq!(next("/e/queue").await?, "/e/queue/n-0000000021");

    // As version 2 of the format has it.
    let (_file, file) = saved(
        r#"{"path":"/","data":"","acl":["world:anyone:cdrwa"]}
           {"path":"/isbn","data":"","acl":["world:anyone:cdrwa"]}
           {"path":"/isbn/0306406152","data":"","acl":["world:anyone:cdrwa"]}
           {"path":"/n-0000000014","data":"","acl":["world:anyone:cdrwa"]}"#,
    )?;
    site.expect(&format!("import /d {file}"), 0, &["4 created", "/isbn look numbered"]).await?;
    site.expect(&format!("import /d {file} --counters numbered"), 0, &["/isbn look numbered"])
        .await?;
    assert_eq!(next("/d").await?, "/d/n-0000000015");
    Ok(())
}

#[tokio::test]
async fn a_file_that_was_cut_or_whose_export_failed_needs_partial() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a/b/c", "").with_parents().await?;
    let whole = site.run("export /a").await?.1;
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    site.run_as("owner", "acl /a/b/c --set auth::all").await?;
    let mut cuts = vec![lines[..3].concat(), [&lines[..3], &lines[4..]].concat().concat()];
    for export in ["export /a", "export /a --live"] {
        let failed = site.zkr(export, None).output().await?;
        assert_eq!(failed.status.code(), Some(1));
        cuts.push(String::from_utf8(failed.stdout)?);
    }
    for cut in &cuts {
        let (_file, file) = saved(cut)?;
        site.expect(&format!("import /b {file}"), 1, &["nothing was imported", "--partial"])
            .await?;
    }
    assert_eq!(site.client.exists("/b").await?, None);
    let (_file, file) = saved(&cuts[0])?;
    site.expect(&format!("import /b {file} --partial"), 0, &["2 created"]).await
}

#[tokio::test]
async fn a_new_chroot_and_parents_get_the_acl_above_them_and_not_the_importers() -> Result<()> {
    let site = Site::new().await?;
    let (_file, file) = saved(r#"{"path":"/","data":"x","acl":["world:anyone:r"]}"#)?;
    let hosts = site.proxy.connect_string() + site.client.namespace();
    site.client.create("/team", "").await?;
    site.run("acl /team --set world:anyone:cdra").await?;
    for (chroot, root) in [("shop", "/apps/config"), ("team/shop", "/"), ("team/a/b", "/")] {
        let import = format!("--connect {hosts}/{chroot} import {root} {file}");
        assert_eq!(site.run_as("any", &import).await?.0, 0, "{import}");
    }
    for (node, letters) in
        [("/shop", "cdrwa"), ("/shop/apps", "cdrwa"), ("/team/a", "cdra"), ("/team/shop", "r")]
    {
        assert_eq!(site.run(&format!("acl {node}")).await?.1, format!("world:anyone:{letters}\n"));
    }
    assert_eq!(site.client.get("/shop/apps/config").await?.value, "x");
    site.run_as("any", &format!("--connect {hosts}/plain import / {file} --no-acl")).await?;
    assert_eq!(site.client.get("/plain").await?.value, "x");
    Ok(())
}

#[tokio::test]
async fn containers_stay_containers_on_any_server() -> Result<()> {
    let site = Site::new().await?;
    let (_file, file) = saved(r#"{"path":"/","container":true} {"path":"/child"}"#)?;
    site.expect(&format!("import /a {file}"), 0, &["2 created"]).await?;
    // Only a stand-in on ZooKeeper 3.4 can be told from a persistent node.
    let is_old = TestServer::shared().await?.version().await? < (3, 5);
    assert_eq!(site.run("export /a").await?.1.contains(r#""container":true"#), is_old);
    site.client.delete("/a/child").await?;
    Ok(eventually("it goes", async || site.client.exists("/a").await == Ok(None)).await?)
}

#[tokio::test]
async fn large_nodes_and_ttls_go_where_the_servers_allow_them_needs_3_6() -> Result<()> {
    require_version((3, 6)).await?;
    let server = TestServer::builder().jvm_flag("-Djute.maxbuffer=4000000");
    let server = server.jvm_flag("-Dzookeeper.extendedTypesEnabled=true").start().await?;
    let (site, hosts) = (Site::new().await?, server.connect_string());
    let client = Client::builder().hosts(&hosts).max_request_size(4_000_000).connect().await?;
    // The second is the most that a set can write, and too much for a create.
    for (node, size) in [("/a/large", 1_500_000), ("/a/full", 4_000_000 - 27)] {
        client.create(node, "").with_parents().await?;
        client.set(node, vec![b'x'; size]).await?;
    }
    let export = site.run(&format!("--connect {hosts} export /a")).await?.1;
    let (_file, file) = saved(&(export + r#"{"path":"/brief","ttl":"10ms"}"#))?;
    let import = format!("--connect {hosts} import /b {file}");
    site.expect(&import, 1, &["line 3", "--max-request-size"]).await?;
    let (_bad, bad) = saved(r#"{"path":"/","acl":["ip:nonsense:r"]}"#)?;
    site.expect(&format!("--connect {hosts} import /b {bad}"), 1, &["refuse the entry"]).await?;
    site.expect(&format!("{import} --max-request-size 4000000"), 0, &["4 created"]).await?;
    for name in ["large", "full"] {
        let [one, other] = ["a", "b"].map(|root| client.get(format!("/{root}/{name}")));
        assert!(one.await?.value == other.await?.value, "{name}");
    }
    Ok(eventually("it expires", async || client.exists("/b/brief").await == Ok(None)).await?)
}

#[tokio::test]
async fn items_that_move_are_exported_once_each_or_the_busy_paths_are_named_needs_3_5() -> Result<()>
{
    require_version((3, 5)).await?;
    let site = Site::new().await?;
    let at = |side: usize, item: usize| format!("/queues/{}/{item}", ["a", "z"][side % 2]);
    for folder in ["/queues/z", "/queues/m"] {
        site.client.create(folder, "").with_parents().await?;
    }
    for item in 0..200 {
        site.client.create(at(0, item), "").with_parents().await?;
        site.client.create(format!("/queues/m/{item}"), vec![b'x'; 20_000]).await?;
    }
    let keep_moving = async |items: std::ops::Range<usize>, pause| -> Result<()> {
        for side in (0..2).cycle() {
            let all = items.clone().fold(Transaction::new(), |steps, item| {
                steps.delete(at(side, item)).create(at(side + 1, item), "")
            });
            site.client.commit(all).await.ok();
            tokio::time::sleep(pause).await;
        }
        Ok(())
    };
    let exports = async {
        for _ in 0..3 {
            let (code, export) = site.run("export /queues --no-acl").await?;
            let count = |folder: &str| export.matches(&format!(r#""path":"/{folder}/"#)).count();
            assert!(code == 0 && matches!((count("a"), count("z")), (200, 0) | (0, 200)), "{code}");
        }
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = exports => outcome?,
        outcome = keep_moving(0..200, Duration::from_millis(200)) => outcome?,
    }
    site.proxy.delay(Duration::from_millis(100));
    let words = ["did not pause", "\"/queues/a\"", "\"/queues/z\"", "--live"];
    let exports = async {
        site.expect("export /queues --timeout 100ms", 1, &words).await?;
        site.expect("export /queues --live --no-acl", 0, &[r#""live":true"#, r#"{"nodes":"#]).await
    };
    tokio::select! {
        outcome = exports => outcome,
        outcome = keep_moving(0..1, Duration::from_millis(10)) => outcome,
    }
}

#[tokio::test]
async fn a_rerun_takes_the_importers_credentials_out_though_it_cannot_read_all_nodes() -> Result<()>
{
    let site = Site::new().await?;
    let [owner, any] =
        ["owner", "any"].map(|user| Acl::digest(user, "secret", Permission::ALL).to_string());
    let lines = |root: &[&str]| {
        let (root, public) = (json!({ "path": "/", "acl": root }), [&owner, "world:anyone:r"]);
        format!(
            "{root}{}{}",
            json!({ "path": "/private", "acl": [owner] }),
            json!({ "path": "/public", "acl": public })
        )
    };
    // As a cut leaves it.
    let (_file, file) = saved(&lines(&[&owner, &any]))?;
    assert_eq!(site.run_as("owner", &format!("import /a {file}")).await?.0, 0);

    let (_file, file) = saved(&lines(&[&owner]))?;
    let (code, output) = site.run_as("any", &format!("import /a {file} --overwrite")).await?;
    assert!(code == 1 && output.contains("1 updated") && output.contains("/a/private"), "{output}");
    assert_eq!(site.run_as("owner", "acl /a").await?.1.trim(), owner);
    Ok(())
}
