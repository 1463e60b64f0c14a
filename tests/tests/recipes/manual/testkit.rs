use std::time::Duration;

use zk_recipes::{Client, lock::Mutex};
use zk_recipes_testkit::{TestServer, unique_path};

#[tokio::test]
async fn a_silent_link_drops_the_future() -> Result<(), Box<dyn std::error::Error>> {
    let proxy = TestServer::shared().await?.proxy()?;
    let builder = Client::builder().hosts(proxy.connect_string());
    let client = builder.session_timeout(Duration::from_secs(4)).connect().await?;

    let guard = Mutex::new(&client, unique_path()).lock().await?;
    proxy.silence();
    assert!(guard.run(|_| std::future::pending::<()>()).await.is_err());
    Ok(())
}
