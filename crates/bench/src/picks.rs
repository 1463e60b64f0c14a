//! What a pick costs a provider, by each way to make one.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};

use crate::bed::Bed;
use crate::report::{Table, count, figure};

pub async fn run(bed: &Bed, table: &mut Table) -> Result<()> {
    table
        .header("Instances | In turn | With weights and a preference | By key | By key, with both");
    let (picks, keys) =
        (bed.scale.sized(2_000_000), Vec::from_iter((0..4096).map(|it| format!("customer-{it}"))));
    for size in bed.scale.sizes(&[10, 1000]) {
        let registry = ServiceRegistry::new(&bed.admin, bed.new_node().await?);
        let register = |port| registry.register(ServiceInstance::new("api", "10.0.0.5", port));
        let _registered = try_join_all((1..=size as u16).map(register)).await?;
        let port = |instance: &ServiceInstance| u32::from(instance.port.unwrap_or(0));
        let tuned = registry.provider("api").await?.with_weights(move |it| 1 + port(it) % 7);
        let providers = [registry.provider("api").await?, tuned.prefer(move |it| port(it) % 3 > 0)];
        let time = |pick: &dyn Fn(&str)| {
            pick("");
            let began = Instant::now();
            keys.iter().cycle().take(picks).for_each(|key| pick(key));
            format!("{} ns", figure(began.elapsed().as_nanos() as f64 / picks as f64))
        };
        let in_turn = providers.each_ref().map(|it| time(&|_| drop(black_box(it.pick()))));
        let by_key =
            providers.each_ref().map(|it| time(&|key| drop(black_box(it.pick_by_key(key)))));
        table.row(format!("{} | {}", count(size), [in_turn, by_key].concat().join(" | ")));
    }
    Ok(())
}
