//! Servers as people run them: with their limits, their less common settings, and the networks in
//! front of them. Most of these tests start servers of their own.

mod ephemerals;
mod exit;
mod hosts;
mod local_sessions;
mod lookups;
mod reconfig;
mod settings;

use zk_recipes_testkit::TestServer;
use zk_recipes_tests::Result;

/// Whether the server under test is too old to have what a test is about.
async fn is_before(version: (u32, u32)) -> Result<bool> {
    Ok(TestServer::shared().await?.version().await? < version)
}
