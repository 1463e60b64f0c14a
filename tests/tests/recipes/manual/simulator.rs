use zk_recipes::lock::Mutex;
use zk_recipes_sim::Simulation;

#[tokio::test(start_paused = true)]
async fn a_hold_ends_before_its_rival_gets_the_lock() -> Result<(), Box<dyn std::error::Error>> {
    let sim = Simulation::start()?;
    let (holder, rival) = (sim.process("holder"), sim.process("rival"));
    let held = Mutex::new(&holder.connect().await?, "/jobs").lock().await?;

    holder.link().silence();
    let _taken = Mutex::new(&rival.connect().await?, "/jobs").lock().await?;
    assert!(!held.is_held());
    Ok(())
}
