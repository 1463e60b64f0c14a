//! A counter that is shared with real kazoo.

use zk_recipes::counter::AtomicCounter;
use zk_recipes_tests::{Peer, Result, Rig};

#[tokio::test]
async fn a_kazoo_counter_is_shared_only_in_its_curator_form() -> Result<()> {
    let rig = Rig::new().await?;
    let mut kazoo = Peer::kazoo(&rig.server.connect_string())?;
    let (binary, text) = (rig.at("binary"), rig.at("text"));
    kazoo.ask(format!("add {binary} 1000 curator")).await?;
    assert_eq!(AtomicCounter::<i32>::new(&rig.admin, &binary).increment().await?, 1001);
    assert_eq!(kazoo.ask(format!("add {binary} 1 curator")).await?, "1002");
    kazoo.ask(format!("add {text} 1000 text")).await?;
    assert_eq!(AtomicCounter::<i32>::new(&rig.admin, &text).get().await?, 825_241_648);
    Ok(())
}
