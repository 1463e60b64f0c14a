//! The same seed gives the same run, in this process and in another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;
use zk_recipes_lock::Mutex;
use zk_recipes_sim::{Op, Simulation};

use crate::{MOMENT, Result};

/// Tasks that contend for locks and wake together, under random faults.
async fn contend(seed: u64) -> Result<String> {
    let sim = Simulation::builder().seed(seed).trace(true).start()?;
    let (bell, _) = tokio::sync::watch::channel(());
    let processes = ["a", "b", "c"].map(|name| sim.process(name));
    for process in &processes {
        let client = process.connect().await?;
        let mut watch = client.watch_tree("/")?;
        process.spawn(async move { while watch.next().await.is_some() {} });
        // These share a task, and are polled in the order in which the client wakes them.
        let (reader, mut ring) = (client.clone(), bell.subscribe());
        process.spawn(async move {
            while ring.changed().await.is_ok() {
                let read = async |index| reader.exists(&format!("/node{index}")).await;
                (0..4).map(read).collect::<FuturesUnordered<_>>().count().await;
            }
        });
        for task in 0..4 {
            let mutex = Mutex::new(&client, format!("/lock{}", task % 2));
            let (sim, mut bell) = (sim.clone(), bell.subscribe());
            process.spawn(async move {
                while bell.changed().await.is_ok() {
                    sim.note(format_args!("task {task} wakes"));
                    let _guard = mutex.lock().await;
                    sleep(MOMENT * 5).await;
                }
            });
        }
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    for _ in 0..40 {
        let process = &processes[rng.usize(..3)];
        match rng.u8(..9) {
            0 => process.link().silence(),
            1 => process.link().reset(),
            2 => process.lose_reply(Op::Create),
            3 => process.expire_sessions(),
            4 => process.freeze(),
            5 => sim.servers()[rng.usize(..3)].restart(),
            _ => {
                sim.heal();
                processes.iter().for_each(|process| process.thaw());
            }
        }
        bell.send(())?;
        sleep(MOMENT * rng.u32(..300)).await;
    }
    Ok(sim.take_trace())
}

fn trace(seed: u64) -> String {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(contend(seed)).unwrap()
}

#[test]
fn a_seed_gives_one_trace_and_another_seed_another() {
    let mut last = String::new();
    for seed in 0..4 {
        let (first, second) = (trace(seed), trace(seed));
        assert!(first.lines().count() > 1000);
        assert_eq!(first.lines().zip(second.lines()).find(|(one, other)| one != other), None);
        assert!(first == second && first != last);
        last = first;
    }
}

#[test]
fn another_process_gives_the_same_trace() -> Result {
    let mut hasher = DefaultHasher::new();
    trace(9).hash(&mut hasher);
    let digest = hasher.finish().to_string();
    match std::env::var("EXPECTED_DIGEST") {
        Ok(expected) => assert_eq!(digest, expected),
        Err(_) => {
            let mut child = Command::new(std::env::current_exe()?);
            child.arg("another_process_gives_the_same_trace").env("EXPECTED_DIGEST", digest);
            let output = String::from_utf8(child.output()?.stdout)?;
            assert!(output.contains("1 passed"), "{output}");
        }
    }
    Ok(())
}
