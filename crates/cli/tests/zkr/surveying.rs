//! The commands that go through a whole subtree.

use anyhow::Result;
use serde_json::json;
use zk_recipes::CreateMode;

use crate::Site;

async fn small_site() -> Result<Site> {
    let site = Site::new().await?;
    for (path, data) in [("/a/b/job-1", "12345"), ("/a/b/job-2", "abc"), ("/a/c", "1"), ("/z", "")]
    {
        site.client.create(path, data).with_parents().await?;
    }
    Ok(site)
}

#[tokio::test]
async fn du_sums_each_level() -> Result<()> {
    let site = small_site().await?;
    let sum = |path, nodes, bytes| json!({ "path": path, "nodes": nodes, "bytes": bytes });
    assert_eq!(site.json("du").await?, json!([sum("/a", 5, 9), sum("/z", 1, 0), sum("/", 7, 9)]));
    assert_eq!(site.json("du /a/b --depth 0").await?, json!([sum("/a/b", 3, 8)]));
    site.expect("du / --depth 2", 0, &["NODES", " 8  /a/b\n", " 1  /a/c\n"]).await?;
    site.expect("du /typo", 1, &["no such node"]).await
}

#[tokio::test]
async fn find_applies_all_its_tests() -> Result<()> {
    let site = small_site().await?;
    site.client.create("/z/me", "").mode(CreateMode::Ephemeral).await?;
    let session = site.json("stat /z/me").await?["ephemeral_owner"].take();
    for (tests, found) in [
        ("/a --depth 1", "/a\n/a/b\n/a/c\n"),
        ("--name job-*", "/a/b/job-1\n/a/b/job-2\n"),
        ("--name job-* --contains 1", "/a/b/job-1\n"),
        ("--min-bytes 5", "/a/b/job-1\n"),
        ("/a --min-children 2", "/a\n/a/b\n"),
        ("--ephemeral", "/z/me\n"),
        (&format!("--session {}", session.as_str().unwrap()), "/z/me\n"),
        ("--session 0x1", ""),
        ("/z --newer 1h", "/z\n/z/me\n"),
        ("--older 1h", ""),
    ] {
        assert_eq!(site.run(&format!("find {tests}")).await?, (0, found.into()), "{tests}");
    }
    assert_eq!(site.json("find --name c").await?, json!([site.json("stat /a/c").await?]));
    assert_eq!(site.json("find --name none").await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_node_that_may_not_be_read_is_named_and_the_rest_is_shown() -> Result<()> {
    let site = small_site().await?;
    site.expect("acl /a/b --set world:anyone:a", 0, &[]).await?;
    for words in ["find", "du", "export / --live"] {
        site.expect(words, 1, &["left out /a/b", "/z", "ZK_AUTH"]).await?;
    }
    site.expect("tree", 0, &["    b (not authorized)\n    c = 1\n"]).await
}
