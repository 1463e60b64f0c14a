//! The commands that show metadata, permissions and servers, and `zkr`'s own documentation.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use zk_recipes::lock::Mutex;
use zk_recipes::{Acl, AuthId, Permission, path};
use zk_recipes_testkit::TestServer;

use crate::{Site, finish};

#[tokio::test]
async fn stat_and_a_long_listing_show_the_ephemeral_owner() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/job/notes", "a").with_parents().await?;
    let stat = site.client.set("/job/notes", "hello").await?;
    let guard = Mutex::new(&site.client, "/job").lock().await?;
    let (node, owner) =
        (guard.nodes().next().context("no node")?, guard.session().id().to_string());

    let notes = site.json("stat /job/notes").await?;
    assert_eq!([&notes["version"], &notes["data_length"]], [1, 5]);
    assert_eq!(notes["mzxid"], format!("{:#x}", stat.mzxid));
    assert_eq!(notes["ephemeral_owner"], Value::Null);
    site.expect(&format!("stat {node}"), 0, &[&format!("ephemeral_owner  {owner}\n")]).await?;
    site.expect("stat /absent", 1, &["no such node"]).await?;

    let held = site.json(&format!("stat {node}")).await?;
    assert_eq!(site.json("ls -l /job").await?, json!([held, notes]));
    let (_, listing) = site.run("ls -l /job").await?;
    let rows: Vec<Vec<_>> = listing.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!([rows[1][0], rows[1][5]], [&owner, path::split(node).1]);
    assert_eq!([&rows[2][..4], &rows[2][5..]].concat(), ["-", "0", "5", "1", "notes"]);
    Ok(())
}

#[tokio::test]
async fn an_acl_is_shown_and_replaced() -> Result<()> {
    let site = Site::new().await?;
    let as_me = async |words| finish(site.zkr(words, None).env("ZK_AUTH", "digest:me:pw")).await;
    site.client.create("/a", "").await?;
    assert_eq!(site.run("acl /a").await?, (0, "world:anyone:cdrwa\n".into()));
    assert_eq!(as_me("acl /a --set world:anyone:r,auth::ALL").await?, (0, String::new()));
    let acl = site.client.get_acl("/a").await?.value;
    assert_eq!(acl[0], Acl::new(Permission::READ, AuthId::anyone()));
    assert!(acl[1].id().starts_with("me:") && acl[1].permission() == Permission::ALL);
    site.expect("set /a x", 1, &["not authorized", "ZK_AUTH"]).await?;

    // What is shown can be set again.
    let again = format!("acl /a --set {}", as_me("acl /a").await?.1.trim().replace('\n', " "));
    assert_eq!(as_me(&again).await?.0, 0);
    assert_eq!(as_me("acl /a --set world:anyone:ra --if-version 1").await?.0, 1);
    assert_eq!(as_me("acl /a --set world:anyone:ra --if-version 2").await?.0, 0);
    let entry = json!({ "scheme": "world", "id": "anyone", "permissions": "ra" });
    assert_eq!(site.json("acl /a").await?, json!({ "path": "/a", "aversion": 3, "acl": [entry] }));
    Ok(())
}

#[tokio::test]
async fn an_acl_that_nobody_could_change_again_is_refused() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a", "").await?;
    site.expect("acl /a --set world:anyone:r", 1, &["--force"]).await?;
    let (code, output) = site.run("acl /a --set digest:me:hunter2:cdrwa").await?;
    assert!(code == 1 && output.contains("hash") && !output.contains("hunter2"), "{output}");
    assert_eq!(site.client.get_acl("/a").await?.stat.aversion, 0);
    site.expect("acl /a --set world:anyone:r --force", 0, &[]).await
}

#[tokio::test]
async fn status_shows_each_server_and_exits_by_how_many_serve() -> Result<()> {
    let (site, server) = (Site::new().await?, TestServer::shared().await?);
    let (up, down) = (server.connect_string(), site.proxy.connect_string());
    let (major, minor) = server.version().await?;
    site.proxy.cut();
    let chroot = format!("{}/typo", site.client.namespace());
    let healthy = &site.json(&format!("status --connect {up}{chroot}")).await?[0];
    assert_eq!([&healthy["server"], &healthy["role"]], [&up, "standalone"]);
    assert!(healthy["serving"] == true && healthy["round_trip_ms"].as_f64() > Some(0.0));
    assert_eq!(site.client.exists("/typo").await?, None);

    let status = |hosts: &str| format!("status --connect-timeout 3s --connect {hosts}");
    let (one, both, none) = (status(&up), status(&format!("{up},{down}")), status(&down));
    let (healthy, mixed) =
        (["standalone", &format!(" {major}.{minor}.")], [&up, &down, "not serving"]);
    tokio::try_join!(
        site.expect(&one, 0, &healthy),
        site.expect(&both, 1, &mixed),
        site.expect(&none, 2, &mixed[1..]),
    )?;
    let (code, output) = site.run(&status(&format!("me:hunter2@{up}"))).await?;
    assert!(code == 2 && !output.contains("hunter2"), "{output}");
    Ok(())
}

#[tokio::test]
async fn completions_and_man_pages_need_no_server() -> Result<()> {
    let (site, folder) = (Site::new().await?, tempfile::tempdir()?);
    let (_, script) = site.run("completions bash").await?;
    std::fs::write(folder.path().join("zkr.bash"), script)?;
    let complete =
        ". ./zkr.bash; COMP_WORDS=(zkr hol); COMP_CWORD=1; _zkr zkr hol zkr; echo $COMPREPLY";
    let mut bash = site.command("bash");
    assert_eq!(finish(bash.args(["-c", complete]).current_dir(&folder)).await?.1, "holders\n");
    site.expect("completions zsh", 0, &["#compdef zkr"]).await?;

    site.expect("man", 0, &[".TH zkr 1", "zkr\\-lock(1)"]).await?;
    assert_eq!(finish(site.zkr("man --dir man1", None).current_dir(&folder)).await?.0, 0);
    assert!(std::fs::read_to_string(folder.path().join("man1/zkr-lock.1"))?.contains("permits"));
    assert_eq!(site.proxy.connections_opened(), 0);
    Ok(())
}
