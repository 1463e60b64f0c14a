//! Services and groups that are shared with real Curator.
//! The public functions are steps of a test in `across::java`.

use serde_json::{Value, json};
use zk_recipes::cache::TreeCache;
use zk_recipes::discovery::{GroupMember, ServiceInstance, ServiceRegistry};
use zk_recipes::{ErrorKind, Json};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Peer, Result, Rig, kind, require_version};

use crate::curator::{until_answer, with_curator};

#[tokio::test]
async fn a_service_name_may_be_a_path() -> Result<()> {
    let rig = Rig::new().await?;
    // Curator 5 cannot create nodes on 3.4.
    require_version((3, 5)).await?;
    // Not containers: Curator fails if one is removed while it creates a node below it.
    rig.admin.create(rig.at("team/api"), "").with_parents().await?;
    let mut java = Peer::curator(&rig.server.connect_string()).await?;
    let (base, registry) = (&rig.path, ServiceRegistry::new(&rig.admin, &rig.path));
    java.ask(format!("register {base} /team/api j1")).await?;
    let ours = ServiceInstance::new("/team/api", "10.0.0.5", 8080)
        .with_java_payload("Peer$Zone", json!({"zone": "rust"}));
    let _registration = registry.register(ours).await?;

    let seen = java.ask(format!("instances {base} /team/api")).await?;
    assert_eq!(seen, "[http://10.0.0.5:8080 rust true, http://10.0.0.9:9090/j1 java true]");
    for name in ["/team/api", "team/api", "/team/api/"] {
        assert_eq!(registry.instances(name).await?.instances.len(), 2, "{name}");
    }
    assert_eq!(registry.provider("/team/api").await?.pick().unwrap().name, "/team/api");
    for name in ["", "/", "../api", "team//api"] {
        assert_eq!(kind(registry.instances(name).await), ErrorKind::InvalidInput, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_payload_is_refused_if_no_java_reader_takes_it() -> Result<()> {
    let rig = Rig::new().await?;
    let mut java = Peer::curator(&rig.server.connect_string()).await?;
    let (base, registry) = (&rig.path, ServiceRegistry::new(&rig.admin, &rig.path));
    let payloads = json!([
        null, "eu", 7, 1.5, true, {}, {"zone": "eu"}, {"@class": "Peer$Zone", "zone": "eu"},
        {"@class": null}, {"@class": 3}, {"@class": ""}, {"@class": "two words"},
        [], ["eu"], ["eu", "us"], ["EU", "US"], ["a.example.com", "b.example.com"], [1, 2],
        ["java.util.ArrayList", ["eu"]], ["java.util.ArrayList", ["eu"], 3],
        ["java.lang.Long", 7], ["[B", "AQI="],
    ]);
    for (index, payload) in payloads.as_array().unwrap().iter().enumerate() {
        let name = &index.to_string();
        let instance = ServiceInstance::new(name, "a", 1).with_payload(payload.clone());
        // Stored with no check, as the first release did. Rust readers still take it.
        rig.admin.create(rig.at(&format!("{name}/raw")), Json(&instance)).with_parents().await?;
        assert_eq!(registry.instances(name).await?.instances[0].payload, *payload);

        let answer = java.ask(format!("payloads {base} {name} java.lang.Object")).await?;
        let expected = (answer == "unreadable").then_some(ErrorKind::InvalidInput);
        let refusal = registry.register(instance).await.err().map(|error| error.kind());
        assert_eq!(refusal, expected, "{payload}: {answer}");
    }

    let mut registration = registry.register(ServiceInstance::new("api", "a", 1)).await?;
    let updated = registration.update(|instance| instance.payload = json!(["eu"])).await;
    assert_eq!(kind(updated), ErrorKind::InvalidInput);
    assert_eq!(registration.instance().payload, Value::Null);

    for (class, payload, seen) in [
        ("java.util.ArrayList", json!(["eu", "us"]), "[[eu, us]]"),
        ("java.util.HashMap", json!({"zone": "eu"}), "[{zone=eu}]"),
        ("java.lang.Long", json!(7), "[7]"),
        ("java.lang.String", json!("eu"), "[eu]"),
    ] {
        registration.update(|it| *it = it.clone().with_java_payload(class, payload)).await?;
        assert_eq!(java.ask(format!("payloads {base} api {class}")).await?, seen);
    }
    Ok(())
}

#[tokio::test]
async fn services_and_members_see_each_other() -> Result<()> {
    let (rig, mut java) = with_curator().await?;
    let base = &rig.at("services");
    let registry = ServiceRegistry::new(&rig.admin, base);
    let ours = ServiceInstance::new("api", "10.0.0.5", 8080)
        .with_payload(json!({"zone": "rust", "@class": "Peer$Zone"}));
    let mut registration = registry.register(ours).await?;
    registration.set_enabled(false).await?;
    java.ask(format!("register {base} api j1")).await?;
    let seen = java.ask(format!("instances {base} api")).await?;
    assert_eq!(seen, "[http://10.0.0.5:8080 rust false, http://10.0.0.9:9090/j1 java true]");
    let theirs = registry.provider("api").await?.pick().unwrap();
    assert_eq!(
        (theirs.uri().unwrap().as_str(), &theirs.payload["zone"]),
        ("http://10.0.0.9:9090/j1", &json!("java"))
    );

    let path = &rig.at("group");
    let member = GroupMember::join(&rig.admin, path, "rust", "r".to_owned()).await?;
    java.ask(format!("join {path} java j")).await?;
    eventually("Rust sees Java", async || {
        member.members().get("java").is_some_and(|payload| *payload == "j")
    })
    .await?;
    eventually("Java sees Rust", async || {
        java.ask(format!("members {path}")).await.unwrap() == "{java=j, rust=r}"
    })
    .await?;

    java.ask(format!("create-null {path}/null")).await?;
    let cache: TreeCache = TreeCache::new(&rig.admin, path)?;
    cache.ready().await?;
    assert!(cache.get(format!("{path}/null")).unwrap().is_empty());
    Ok(())
}

pub async fn group(rig: &Rig, [one, two]: &mut [Peer; 2]) -> Result<()> {
    let path = &rig.at("group");
    let staying = GroupMember::join(&rig.admin, path, "r1", "a".to_owned()).await?;
    let leaving = GroupMember::join(&rig.client().await?, path, "r2", "b".to_owned()).await?;
    one.ask(format!("join {path} j1 c")).await?;
    two.ask(format!("join {path} j2 d")).await?;
    let sees = |id| staying.members().get(id).is_some();
    until_answer(two, format!("members {path}"), "{j1=c, j2=d, r1=a, r2=b}").await?;
    eventually("Rust sees all", async || ["j1", "j2", "r1", "r2"].map(sees) == [true; 4]).await?;
    leaving.leave().await?;
    two.ask(format!("release {path}")).await?;
    until_answer(one, format!("members {path}"), "{j1=c, r1=a}").await?;
    Ok(eventually("Rust sees both go", async || !sees("j2") && !sees("r2")).await?)
}

pub async fn registry(rig: &Rig, java: &mut [Peer; 2]) -> Result<()> {
    let base = &rig.at("services");
    let registry = ServiceRegistry::new(&rig.admin, base);
    let mut registrations = Vec::new();
    for (port, java) in (1..).zip(java.iter_mut()) {
        let instance = ServiceInstance::new("api", "10.0.0.5", port)
            .with_payload(json!({"zone": "rust", "@class": "Peer$Zone"}));
        registrations.push(registry.register(instance).await?);
        java.ask(format!("register {base} api j{port}")).await?;
    }
    assert_eq!(registry.instances("api").await?.instances.len(), 4);
    let theirs = "http://10.0.0.9:9090/j1 java true, http://10.0.0.9:9090/j2 java true";
    let all = format!("[http://10.0.0.5:1 rust true, http://10.0.0.5:2 rust true, {theirs}]");
    assert_eq!(java[0].ask(format!("instances {base} api")).await?, all);
    drop(registrations);
    rig.until_children(&format!("{base}/api"), 2).await?;
    assert_eq!(java[1].ask(format!("instances {base} api")).await?, format!("[{theirs}]"));
    Ok(())
}
