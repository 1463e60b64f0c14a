//! What `zkr` does about the slips that an operator makes.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use zk_recipes::Client;
use zk_recipes::lock::Mutex;
use zk_recipes_testkit::{Op, TestServer, eventually, unique_path};

use crate::{PATIENCE, Site};

#[tokio::test]
async fn rm_deletes_nothing_near_a_held_lock_unless_forced() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/app/a/b/c/deep", "").with_parents().await?;
    let guard = Mutex::new(&site.client, "/app/job").lock().await?;
    let (node, owner) = (guard.nodes().next().context("no node")?, guard.session().id());
    for words in ["rm -r /app", &format!("rm {node}")] {
        site.expect(words, 1, &[node, &owner.to_string(), "--force"]).await?;
    }
    assert!(site.client.exists("/app/a/b/c/deep").await?.is_some() && guard.is_held());
    site.expect("rm -r --force /app", 0, &[]).await?;
    assert_eq!(site.client.exists("/app").await?, None);
    Ok(())
}

#[tokio::test]
async fn rm_spares_a_lock_that_is_taken_while_it_deletes() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/app/1/2/3", "").with_parents().await?;
    site.client.create("/app/job", "").await?;
    let czxid = async || anyhow::Ok(site.client.exists("/app/job").await?.map(|stat| stat.czxid));
    let original = czxid().await?;
    site.proxy.delay(Duration::from_millis(50));
    let lock = async {
        // Once its deepest node has gone, `rm` has seen that the lock is free.
        eventually("it has begun", async || site.client.exists("/app/1/2/3").await == Ok(None))
            .await?;
        site.proxy.silence();
        let guard = Mutex::new(&site.client, "/app/job").lock().await?;
        let is_in_time = czxid().await? == original;
        site.proxy.heal();
        anyhow::Ok((guard, is_in_time))
    };
    let ((code, output), (guard, is_in_time)) = tokio::try_join!(site.run("rm -r /app"), lock)?;
    let node = guard.nodes().next().context("no node")?;
    assert!(site.client.exists(node).await?.is_some());
    assert!(!is_in_time || code == 1 && output.contains(node), "{output}");
    Ok(())
}

#[tokio::test]
async fn rm_deletes_a_wide_subtree_in_batches() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/wide", "").await?;
    let paths: Vec<_> = (0..1100).map(|n| format!("/wide/{n}")).collect();
    let creates = paths.iter().map(|path| site.client.create(path, "").into_future());
    futures_util::future::try_join_all(creates).await?;
    site.expect("rm -r /wide", 0, &[]).await?;
    assert_eq!(site.client.exists("/wide").await?, None);
    assert!(site.proxy.requests(Op::Delete) + site.proxy.requests(Op::Exists) < 10);
    Ok(())
}

#[tokio::test]
async fn rm_names_the_node_that_it_may_not_delete() -> Result<()> {
    let site = Site::new().await?;
    for path in ["/app/open/a", "/app/shut/b"] {
        site.client.create(path, "").with_parents().await?;
    }
    site.expect("acl /app/shut --set world:anyone:ra", 0, &[]).await?;
    site.expect("rm -r /app", 1, &["/app/shut/b", "not authorized"]).await
}

#[tokio::test]
async fn rm_refuses_the_servers_own_nodes_before_it_deletes_any() -> Result<()> {
    let (site, hosts) = (Site::new().await?, TestServer::shared().await?.connect_string());
    let (client, node) =
        (Client::connect(&hosts).await?, format!("/zookeeper/quota{}", unique_path()));
    client.create(&node, "").with_parents().await?;
    for words in [
        format!("rm -r /zookeeper --connect {hosts}"),
        format!("rm -r /quota --connect {hosts}/zookeeper"),
    ] {
        let (code, _) = site.run(&words).await?;
        assert!(code == 1 && client.exists(&node).await?.is_some(), "{words}");
    }
    Ok(())
}

#[tokio::test]
async fn only_commands_that_create_nodes_create_the_chroot() -> Result<()> {
    let site = Site::new().await?;
    let chroot = format!("{}{}/typo", site.proxy.connect_string(), site.client.namespace());
    for words in ["ls /", "tree", "locks", "export /", "watch /", "set / a", "rm /a", "evict /a"] {
        site.expect(&format!("{words} --connect {chroot}"), 1, &["/typo", "chroot"]).await?;
    }
    assert_eq!(site.client.exists("/typo").await?, None);
    site.expect(&format!("create /a --connect {chroot}"), 0, &[]).await?;

    let creates = site.proxy.requests(Op::Create);
    for words in ["holders /a", "leader /a", "services a", "locks /a", "du /a", "export /a"] {
        site.run(words).await?;
    }
    assert_eq!(site.proxy.requests(Op::Create), creates);
    assert_eq!(site.client.children("/").await?, ["typo"]);
    Ok(())
}

#[tokio::test]
async fn holders_tells_a_free_lock_from_a_wrong_path() -> Result<()> {
    let site = Site::new().await?;
    for path in ["/app/locks/free", "/pool/leases", "/pool/locks"] {
        site.client.create(path, "").with_parents().await?;
    }
    let guard = Mutex::new(&site.client, "/jobs/a").lock().await?;
    let node = guard.nodes().next().context("no node")?;
    site.expect("holders /typo", 1, &["no such node"]).await?;
    site.expect("holders /app/locks/free", 0, &["nobody holds"]).await?;
    site.expect("holders /pool --json", 0, &["[]\n", "nobody holds"]).await?;
    site.expect("holders /jobs", 1, &["folder", "/jobs/a"]).await?;
    site.expect("holders /app", 1, &["folder", "/app/locks/free"]).await?;
    site.expect(&format!("holders {node}"), 1, &["ephemeral", "/jobs/a"]).await
}

#[tokio::test]
async fn services_fails_when_it_can_read_nothing() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/services/api/bad", "junk").with_parents().await?;
    site.client.create("/services/idle", "").await?;
    site.expect("services api", 1, &["/services/api/bad"]).await?;
    site.expect("services typo", 1, &["no service"]).await?;
    site.expect("services --base /typo", 1, &["--base"]).await?;
    site.expect("services idle --json", 0, &["[]"]).await
}

#[tokio::test]
async fn errors_give_the_next_step() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a/b", "").with_parents().await?;
    site.expect("create /x/y", 1, &["no such node", "add -p"]).await?;
    site.expect("create /a", 1, &["zkr set"]).await?;
    site.expect("set /x 1", 1, &["zkr create"]).await?;
    site.expect("set /a 1 --if-version 9", 1, &["zkr stat"]).await?;
    site.expect("rm /a", 1, &["add -r"]).await?;
    site.proxy.cut();
    site.expect("ls / --connect-timeout 200ms", 1, &["--connect"]).await
}

#[tokio::test]
async fn the_help_of_set_has_the_path_first() -> Result<()> {
    let site = Site::new().await?;
    site.expect("set --help", 0, &["zkr set [OPTIONS] <PATH> [DATA]"]).await?;
    site.expect("set /a", 2, &["<DATA>"]).await
}

#[tokio::test]
async fn following_ends_when_its_reader_has_gone() -> Result<()> {
    let site = Site::new().await?;
    for words in ["watch /quiet", "leader /quiet --follow"] {
        let mut zkr = site.zkr(words, None).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(zkr.stdout.take().context("no pipe")?).lines();
        timeout(PATIENCE, lines.next_line()).await??;
        drop(lines);
        assert!(timeout(PATIENCE / 3, zkr.wait()).await??.success(), "{words}");
    }
    Ok(())
}
