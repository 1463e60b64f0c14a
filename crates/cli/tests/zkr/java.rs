//! What `zkr` makes of real Curator's nodes.

use anyhow::Result;
use serde_json::json;
use zk_recipes::queue::Queue;
use zk_recipes_testkit::TestServer;
use zk_recipes_tests::{Peer, require_version};

use crate::Site;
use crate::backup::saved;

#[tokio::test]
async fn curators_recipes_are_shown_and_its_holder_is_asked() -> Result<()> {
    let site = Site::new().await?;
    let server = TestServer::shared().await?;
    require_version((3, 5)).await?;
    let hosts = server.connect_string() + site.client.namespace();
    let mut java = Peer::curator(&hosts).await?;
    for words in [
        "lock /lock revocable 60000",
        "lock /rw write 60000",
        "permit /pool 1 60000",
        "stand /latch latch a",
        "stand /selector selector b",
        "queue-put /jobs priority a 7",
    ] {
        java.ask(words).await?;
    }
    site.expect("revoke /lock", 0, &["asked"]).await?;
    assert_eq!(java.ask("revoked /lock").await?, "true");
    java.tell("permit /pool 1 600000").await?;
    site.until_locks(json!([
        ["/jobs", "queue", 0, 1],
        ["/latch", "election", 1, 0],
        ["/lock", "lock", 1, 0],
        ["/pool", "semaphore", 1, 1],
        ["/rw", "rwlock", 1, 0],
        ["/selector", "lock", 1, 0],
    ]))
    .await
}

#[tokio::test]
async fn both_languages_put_behind_the_items_of_a_restored_queue() -> Result<()> {
    require_version((3, 5)).await?;
    let site = Site::new().await?;
    let original = Queue::<String>::new(&site.client, "/a/jobs");
    original.put_all((0..10).map(|job| job.to_string())).await?;
    for _ in 0..3 {
        original.pop().await?;
    }
    let (_file, file) = saved(&site.run("export /a").await?.1)?;
    site.expect(&format!("import /b {file}"), 0, &["advanced"]).await?;

    let hosts = TestServer::shared().await?.connect_string() + site.client.namespace();
    let copy = Queue::<String>::new(&site.client, "/b/jobs");
    Peer::curator(&hosts).await?.ask("queue-put /b/jobs plain 10").await?;
    copy.put("11").await?;
    assert_eq!(copy.len().await?, 9);
    for job in 3..12 {
        assert_eq!(copy.pop().await?, job.to_string());
    }
    Ok(())
}
