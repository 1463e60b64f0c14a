//! `export` and `import`.

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::json;
use tempfile::NamedTempFile;
use zk_recipes::CreateMode;
use zk_recipes_testkit::{Op, TestServer};

use crate::{Site, finish};

impl Site {
    async fn run_as(&self, user: &str, words: &str) -> Result<(i32, String)> {
        finish(self.zkr(words, None).env("ZK_AUTH", format!("digest:{user}:secret"))).await
    }
}

/// The file, and the option that names it.
fn saved(text: &str) -> Result<(NamedTempFile, String)> {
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
    assert_eq!((code, export.lines().count()), (0, 4), "{export}");
    let (code, output) = from.run("export /app").await?;
    assert!(output == export || code == 1 && output.contains("--no-acl"), "{output}");

    let (_file, file) = saved(&format!("\u{feff}{}", export.replace('\n', "\r\n")))?;
    let import = format!("import /new/copy {file}");
    to.expect(&import, 1, &["nothing was imported", "/new/copy/shut", "ZK_AUTH"]).await?;
    assert_eq!(to.client.exists("/new").await?, None);
    let done = "4 created, 0 updated, 0 unchanged\n";
    assert_eq!(to.run_as("mover", &import).await?, (0, done.into()));
    assert_eq!(to.client.get("/new/copy/shut/bytes").await?.value, bytes);
    assert_eq!(to.run_as("owner", "export /new/copy").await?, (0, export));
    Ok(())
}

#[tokio::test]
async fn import_shows_differences_and_overwrites_only_when_told_to() -> Result<()> {
    let site = Site::new().await?;
    for name in ["acl", "data", "other", "same"] {
        site.client.create(format!("/app/{name}"), "old").with_parents().await?;
    }
    let (_file, file) = saved(
        r#"{"path":"/acl","data":"old","acl":["world:anyone:ra"]}
           {"path":"/data","data":"new"} {"path":"/new"} {"path":"/same","data":"old"}"#,
    )?;
    let (import, before) = (format!("import /app {file}"), site.run("export /").await?);
    let changes = "acl       /app/acl\ndata      /app/data\ncreate    /app/new\n";
    site.expect(&format!("{import} --dry-run"), 0, &[changes, "1 to create, 2 to update"]).await?;
    site.expect(&import, 1, &["2 nodes", "/app/acl", "--overwrite"]).await?;
    assert_eq!(site.run("export /").await?, before);

    let done = json!({ "created": 1, "updated": 2, "unchanged": 1 });
    assert_eq!(site.json(&format!("{import} --overwrite")).await?, done);
    assert_eq!(site.run("get /app/data").await?.1, "new\n");
    assert_eq!(site.run("acl /app/acl").await?.1, "world:anyone:ra\n");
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
async fn many_nodes_go_in_few_requests_and_a_lost_counter_is_pointed_out() -> Result<()> {
    let site = Site::new().await?;
    site.client.create("/a", "").await?;
    let create = |_| site.client.create("/a/n-", "x").mode(CreateMode::PersistentSequential);
    try_join_all((0..1500).map(create).map(IntoFuture::into_future)).await?;
    site.client.delete("/a/n-0000000000").await?;
    let (_, export) = site.run("export /a --no-acl").await?;
    let (_file, file) = saved(&export)?;
    site.expect(&format!("import /b {file}"), 0, &["1500 created", "/b has numbered"]).await?;
    assert_eq!(site.run("export /b --no-acl").await?.1, export);
    let writes = site.proxy.requests(Op::Create) + site.proxy.requests(Op::Transaction);
    let has_batches = TestServer::shared().await?.version().await? >= (3, 5);
    assert!(!has_batches || writes < 100, "{writes}");
    Ok(())
}
