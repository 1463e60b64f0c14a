//! Names and payloads of services, as real Curator takes them.

use serde_json::{Value, json};
use zk_recipes::discovery::{ServiceInstance, ServiceRegistry};
use zk_recipes::{ErrorKind, Json};
use zk_recipes_tests::{Peer, Result, Rig, kind};

#[tokio::test]
async fn a_service_name_may_be_a_path() -> Result<()> {
    let rig = Rig::new().await?;
    // Curator 5 cannot create nodes on 3.4.
    if !rig.is_at_least((3, 5)).await? {
        return Ok(());
    }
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
