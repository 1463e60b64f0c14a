//! What must hold for any input to the parsers of instances. The tests and `scripts/fuzz` both check it.

#![allow(missing_docs)]

use zk_recipes_core::{Bytes, Decode};

use crate::ServiceInstance;
use crate::instance::LONGEST_URI;

pub const SEEDS: &[&[u8]] = &[
    br#"{"name":"api","id":"i1","address":"::1","port":80,"sslPort":-1,"payload":["java.util.ArrayList",[1]],"registrationTimeUTC":7}"#,
    br#"{"name":"a","id":"1","port":1,"payload":{"metadata":{"instance_status":"UP"}},"serviceType":"STATIC","enabled":false}"#,
    br#"{"name":"a","id":"1","uriSpec":{"parts":[{"value":"name","variable":true},{"value":"://","variable":false}]}}"#,
];

pub fn check(data: &[u8]) -> bool {
    let Ok(mut instance) = ServiceInstance::decode(Bytes::copy_from_slice(data)) else {
        return false;
    };
    assert!(instance.uri().is_none_or(|uri| uri.len() <= LONGEST_URI));
    instance.set_enabled(true);
    let again =
        serde_json::to_vec(&instance).ok().and_then(|it| ServiceInstance::decode(it.into()).ok());
    assert_eq!(
        again.map(|it| (it.is_available(), it.uri(), it.id)),
        Some((true, instance.uri(), instance.id))
    );
    true
}

#[test]
fn damaged_inputs_keep_the_properties() {
    zk_recipes_mutants::check_all(SEEDS, check);
}
