//! Fencing tokens and health as text and as JSON.

use serde_json::{from_value, json, to_value};
use zk_recipes::lock::Mutex;
use zk_recipes::{ErrorKind, FencingToken};
use zk_recipes_tests::{Result, Rig, kind};

#[tokio::test]
async fn a_token_comes_back_from_text_and_json_and_health_is_serialized() -> Result<()> {
    let rig = Rig::new().await?;
    let token = Mutex::new(&rig.admin, &rig.path).lock().await?.fencing_token();
    assert_eq!(format!(" {token}\r\n").parse::<FencingToken>()?, token);
    assert_eq!(to_value(token)?, json!(token.get()));
    assert_eq!(from_value::<FencingToken>(json!(token.get()))?, token);
    assert_eq!(to_value(rig.admin.health())?["state"], "Connected");
    Ok(())
}

#[test]
fn text_that_is_no_token_is_named_in_the_error() {
    for text in ["", "0x1f", "1 2", "9223372036854775808"] {
        let parsed = text.parse::<FencingToken>();
        let message = parsed.clone().unwrap_err().to_string();
        assert!(
            message.contains("fencing token") && message.contains(&format!("{text:?}")),
            "{message}"
        );
        assert_eq!(kind(parsed), ErrorKind::InvalidInput);
    }
}
