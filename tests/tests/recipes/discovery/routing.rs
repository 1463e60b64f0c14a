//! Weights, a preference and keys.

use std::collections::BTreeMap;

use serde_json::json;
use zk_recipes::discovery::{
    Registration, ServiceInstance, ServiceProvider, ServiceRegistry, Strategy,
};
use zk_recipes_tests::{Result, Rig};

async fn register(
    registry: &ServiceRegistry,
    id: &str,
    zone: &str,
    weight: u32,
) -> Result<Registration> {
    let mut instance = ServiceInstance::new("api", "10.0.0.5", 80)
        .with_payload(json!({ "zone": zone, "weight": weight }));
    instance.id = id.to_owned();
    Ok(registry.register(instance).await?)
}

async fn provider(registry: &ServiceRegistry) -> Result<ServiceProvider> {
    Ok(registry
        .provider("api")
        .await?
        .with_weights(|it| it.payload["weight"].as_u64().unwrap() as u32))
}

fn tally(provider: &ServiceProvider, picks: usize) -> Vec<(String, usize)> {
    let mut counts = BTreeMap::new();
    (0..picks).for_each(|_| *counts.entry(provider.pick().unwrap().id.clone()).or_default() += 1);
    counts.into_iter().collect()
}

#[tokio::test]
async fn picks_follow_weights_within_the_preferred_zone_until_that_fails() -> Result<()> {
    let rig = Rig::new().await?;
    let (registry, mut kept) = (ServiceRegistry::new(&rig.admin, &rig.path), Vec::new());
    for (id, zone, weight) in
        [("a", "eu", 100), ("b", "eu", 300), ("drained", "eu", 0), ("far", "us", 1)]
    {
        kept.push(register(&registry, id, zone, weight).await?);
    }
    let api = provider(&registry).await?.prefer(|it| it.payload["zone"] == "eu");
    assert_eq!(tally(&api, 400), [("a".into(), 100), ("b".into(), 300)]);
    assert_eq!(tally(&api, 8).len(), 2, "its turns should be spread");
    let random = tally(&api.clone().with_strategy(Strategy::Random), 40_000);
    assert!(random.len() == 2 && random[0].1.abs_diff(10_000) < 1000, "{random:?}");

    let ids = || Vec::from_iter(api.candidates().iter().map(|it| it.id.clone()));
    for (failing, left) in [(0, &["b"][..]), (1, &["far"]), (3, &["a", "b"])] {
        (0..2).for_each(|_| api.report_failure(kept[failing].instance()));
        assert_eq!(ids(), left);
    }
    Ok(())
}

#[tokio::test]
async fn processes_agree_on_keys_and_only_those_of_an_instance_that_goes_move() -> Result<()> {
    let rig = Rig::new().await?;
    let (registry, mut kept) = (ServiceRegistry::new(&rig.admin, &rig.path), Vec::new());
    for id in ["a", "b", "c"] {
        kept.push(register(&registry, id, "", 1).await?);
    }
    let (here, there) = (
        provider(&registry).await?,
        provider(&ServiceRegistry::new(&rig.client().await?, &rig.path)).await?,
    );
    let owners = |api: &ServiceProvider| {
        Vec::from_iter((0..1000).map(|key| api.pick_by_key(&key.to_string()).unwrap().id.clone()))
    };
    let before = owners(&here);
    assert!(
        before == owners(&there.with_strategy(Strategy::Sticky)) && before.contains(&"b".into())
    );

    kept.remove(1).unregister().await?;
    here.instances().catch_up().await?;
    assert!(before.iter().zip(owners(&here)).all(|(old, new)| (*old == new) == (old != "b")));
    Ok(())
}
