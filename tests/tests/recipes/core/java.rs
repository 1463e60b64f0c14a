//! Gzip, beside Curator's own.

use zk_recipes::cache::NodeCache;
use zk_recipes::lock::Mutex;
use zk_recipes::{Gzip, Transaction};
use zk_recipes_tests::{Peer, Result, Rig};

use super::compression::compressing;

#[tokio::test]
async fn curator_and_rust_read_what_the_other_compressed() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut java, client) =
        (Peer::curator(&rig.server.connect_string()).await?, compressing(&rig).await?);
    let text = "grüße".repeat(500);
    for (name, text) in [("java", &*text), ("empty", "")] {
        let path = rig.at(name);
        java.ask(format!("create-gzip {path} {text}")).await?;
        assert_eq!(rig.admin.get_as::<Gzip<String>>(&path).await?.value.0, text);
        assert_eq!(client.get(&path).await?.value, text);
        let cache = NodeCache::<String>::new(&client, &path)?;
        cache.ready().await?;
        assert_eq!(*cache.get().unwrap(), text);
    }

    rig.admin.create(rig.at("codec"), Gzip(&text)).await?;
    client.create(rig.at("client"), &text).await?;
    client.commit(Transaction::new().set(rig.at("empty"), &text)).await?;
    for name in ["codec", "client", "empty"] {
        assert_eq!(java.ask(format!("get-gzip {}", rig.at(name))).await?, text);
    }
    let guard = Mutex::new(&client, rig.at("lock")).lock().await?;
    let node = guard.nodes().next().unwrap();
    assert_eq!(java.ask(format!("get-gzip {node}")).await?, client.identity());
    Ok(())
}
