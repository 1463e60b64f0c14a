//! Options from a configuration file.

use std::time::Duration;

use serde_json::json;
use zk_recipes::{ClientBuilder, ClientOptions};
use zk_recipes_tests::{Result, Rig};

#[tokio::test]
async fn a_client_is_made_from_options_as_people_write_them() -> Result<()> {
    let rig = Rig::new().await?;
    let options = json!({
        "hosts": [rig.server.connect_string()], "namespace": rig.path, "session_timeout": "4.5 s",
        "credentials": "digest:me:hunter2", "acl": ["auth::all", "world:anyone:r"], "identity": "web-1",
    });
    let client = serde_json::from_value::<ClientBuilder>(options.clone())?.connect().await?;
    assert_eq!(
        (client.identity(), client.session().await?.timeout()),
        ("web-1", Duration::from_millis(4500))
    );
    client.create("/shown", "").await?;
    assert!(
        rig.admin.get(rig.at("shown")).await.is_ok()
            && rig.admin.set(rig.at("shown"), "").await.is_err()
    );
    assert!(
        !format!("{:?}", serde_json::from_value::<ClientOptions>(options)?).contains("hunter2")
    );
    Ok(())
}

#[test]
fn mistakes_are_named_and_secrets_are_not() {
    for (options, words) in [
        (json!({ "sesion_timeout": "5s" }), "unknown field `sesion_timeout`"),
        (json!({ "session_timeout": 5 }), "5s or 5ms"),
        (json!({ "credentials": "me:hunter2" }), "digest:user:password"),
        (json!({ "credentials": { "me": "hunter2" } }), "a text"),
        (json!({ "acl": "digest:me:hunter2:all" }), "not a password"),
        (json!({ "tls_key": "me.key" }), "go together"),
        (json!({ "tls_ca": "/absent.pem" }), "/absent.pem"),
    ] {
        let error = serde_json::from_value::<ClientBuilder>(options).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}
