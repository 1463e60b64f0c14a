//! Mutexes, read-write locks and semaphores.

mod family;
pub mod java;
mod kazoo;
mod mutex;
mod round_trips;
mod shared_limit;

use std::any::Any;

use zk_recipes::Client;
use zk_recipes::lock::{MultiLock, Mutex, Owner, ReentrantMutex, RwLock, Semaphore};
use zk_recipes_tests::Result;

pub async fn lock(kind: &str, client: &Client, path: &str) -> Result<Box<dyn Any>> {
    Ok(match kind {
        "mutex" => Box::new(Mutex::new(client, path).lock().await?),
        "reentrant" => Box::new(ReentrantMutex::new(client, path).lock(&Owner::new()).await?),
        "read" => Box::new(RwLock::new(client, path).read().await?),
        "write" => Box::new(RwLock::new(client, path).write().await?),
        "semaphore" => Box::new(Semaphore::new(client, path, 1).acquire(1).await?),
        _ => Box::new(
            MultiLock::new(client, [format!("{path}/b"), format!("{path}/a")]).lock().await?,
        ),
    })
}
