//! The record that describes one instance of a service. It is stored as the JSON that Curator writes,
//! so that Java and Rust find each other's instances. Reading is lenient, as frameworks differ in what
//! they leave out.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use zk_recipes_core::{Bytes, CodecError, Decode, Json};

use crate::payload;

const SPRING_CLASS: &str = "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance";

/// One running copy of a service, in the JSON that Curator and Spring Cloud ZooKeeper use.
///
/// ```
/// use zk_recipes_discovery::ServiceInstance;
///
/// let instance = ServiceInstance::new("api", "10.0.0.5", 8080).with_spring_metadata([("zone", "eu")]);
/// assert_eq!(instance.uri().unwrap(), "http://10.0.0.5:8080");
/// assert_eq!(instance.payload["metadata"]["zone"], "eu");
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServiceInstance {
    /// The service's name.
    pub name: String,
    /// What tells it from the service's other instances.
    pub id: String,
    /// Its host name or IP address.
    pub address: Option<String>,
    /// Its plain port.
    #[serde(default, deserialize_with = "port")]
    pub port: Option<u16>,
    /// Its TLS port.
    #[serde(default, deserialize_with = "port")]
    pub ssl_port: Option<u16>,
    /// Anything else. See [`with_payload`](Self::with_payload) for the forms that Java can read.
    #[serde(default)]
    pub payload: Value,
    /// When it was made, in milliseconds since 1970.
    #[serde(default, rename = "registrationTimeUTC")]
    pub registration_time_utc: i64,
    /// How it was registered.
    pub service_type: Option<ServiceType>,
    /// How to make its URI.
    pub uri_spec: Option<UriSpec>,
    /// Whether providers may choose it. As in Curator, the JSON leaves it out while it is true.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub enabled: bool,
}

/// A stored template can repeat a long value thousands of times, which would take gigabytes.
pub(crate) const LONGEST_URI: usize = 64_000;

fn yes() -> bool {
    true
}

/// Druid and others store a port that is switched off as -1.
fn port<'de, D: Deserializer<'de>>(json: D) -> Result<Option<u16>, D::Error> {
    let number = Option::<i64>::deserialize(json)?.filter(|number| *number >= 0);
    let convert = |number| {
        u16::try_from(number).map_err(|_| D::Error::custom(format!("{number} is no port")))
    };
    number.map(convert).transpose()
}

/// How an instance was registered. This crate registers only `Dynamic` ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum ServiceType {
    /// An ephemeral node.
    Dynamic,
    /// An ephemeral node with a number.
    DynamicSequential,
    /// A persistent node that Curator's REST server may time out.
    Static,
    /// A persistent node.
    Permanent,
}

/// A template for an instance's URI.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UriSpec {
    /// Its pieces, in order.
    pub parts: Vec<UriPart>,
}

/// A piece of a [`UriSpec`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UriPart {
    /// Literal text, or a variable: `scheme`, `name`, `id`, `address`, `port`, `ssl-port`,
    /// `registration-time-utc` or `service-type`.
    pub value: String,
    /// Whether `value` is a variable.
    #[serde(default)]
    pub variable: bool,
}

impl UriSpec {
    fn with_port(port: &str) -> Self {
        let parts =
            [("scheme", true), ("://", false), ("address", true), (":", false), (port, true)];
        Self {
            parts: parts
                .map(|(value, variable)| UriPart { value: value.to_owned(), variable })
                .into(),
        }
    }
}

impl ServiceInstance {
    /// An instance of the service `name`, with a random id and a URI of `http://address:port`.
    pub fn new(name: impl Into<String>, address: impl Into<String>, port: u16) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            name: name.into(),
            id: uuid::Uuid::new_v4().to_string(),
            address: Some(address.into()),
            port: Some(port),
            ssl_port: None,
            payload: Value::Null,
            registration_time_utc: now.as_millis().try_into().unwrap_or(i64::MAX),
            service_type: Some(ServiceType::Dynamic),
            uri_spec: Some(UriSpec::with_port("port")),
            enabled: true,
        }
    }

    /// Gives it an id of your own.
    #[must_use]
    pub fn with_id(self, id: impl Into<String>) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Adds a TLS port, and makes its URI `https://address:port`.
    #[must_use]
    pub fn with_ssl_port(self, port: u16) -> Self {
        Self { ssl_port: Some(port), uri_spec: Some(UriSpec::with_port("ssl-port")), ..self }
    }

    /// Gives it a payload, which is stored as it is.
    ///
    /// Java reads text, numbers and booleans as themselves, and an object as a `Map`. For a reader of
    /// any other type, use [`with_java_payload`](Self::with_java_payload). No Java reader takes a bare
    /// array, and one such instance would fail its queries for the whole service, so registering
    /// refuses that.
    #[must_use]
    pub fn with_payload(self, payload: impl Into<Value>) -> Self {
        Self { payload: payload.into(), ..self }
    }

    /// Gives it a payload that Java reads as an instance of `class`, named as by `Class.getName()`.
    ///
    /// ```
    /// use serde_json::json;
    /// use zk_recipes_discovery::ServiceInstance;
    ///
    /// let api = ServiceInstance::new("api", "10.0.0.5", 8080);
    /// let api = api.with_java_payload("com.example.Site", json!({"zone": "eu"}));
    /// assert_eq!(api.payload, json!({"@class": "com.example.Site", "zone": "eu"}));
    ///
    /// let api = api.with_java_payload("java.util.ArrayList", ["eu", "us"]);
    /// assert_eq!(api.payload, json!(["java.util.ArrayList", ["eu", "us"]]));
    /// ```
    #[must_use]
    pub fn with_java_payload(self, class: &str, payload: impl Into<Value>) -> Self {
        self.with_payload(payload::with_class(class, payload.into()))
    }

    /// Gives it Spring Cloud's payload, through which Spring clients see its metadata and whether it
    /// is enabled. Java readers without Spring Cloud's class cannot read such an instance.
    #[must_use]
    pub fn with_spring_metadata(
        self,
        metadata: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let mut entries = serde_json::Map::from_iter([("instance_status".to_owned(), "UP".into())]);
        entries.extend(
            metadata.into_iter().map(|(key, value)| (key.into(), Value::String(value.into()))),
        );
        let payload = json!({ "@class": SPRING_CLASS, "id": self.id, "name": self.name, "metadata": entries });
        self.with_payload(payload)
    }

    /// Whether it is enabled, and not out of service by Spring Cloud's metadata.
    pub fn is_available(&self) -> bool {
        let status = self.payload["metadata"]["instance_status"].as_str();
        self.enabled
            && status.is_none_or(|status| status.is_empty() || status.eq_ignore_ascii_case("UP"))
    }

    /// Its URI by its template, or else by its address and port. `None` if a part is missing, or it would have over 64 kB.
    #[doc(alias = "buildUriSpec")]
    pub fn uri(&self) -> Option<String> {
        let usual = UriSpec::with_port(if self.ssl_port.is_some() { "ssl-port" } else { "port" });
        let text = |part: &UriPart| {
            if part.variable { self.variable(&part.value) } else { Some(part.value.clone()) }
        };
        let mut parts = self.uri_spec.as_ref().unwrap_or(&usual).parts.iter();
        parts.try_fold(String::new(), |uri, part| {
            Some(uri + &text(part)?).filter(|it| it.len() <= LONGEST_URI)
        })
    }

    pub(crate) fn set_enabled(&mut self, enabled: bool) {
        self.enabled = enabled;
        if let Some(status) = self.payload.pointer_mut("/metadata/instance_status") {
            *status = if enabled { "UP" } else { "OUT_OF_SERVICE" }.into();
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        Some(match name {
            "scheme" => if self.ssl_port.is_some() { "https" } else { "http" }.to_owned(),
            "name" => self.name.clone(),
            "id" => self.id.clone(),
            "address" => match self.address.as_ref()? {
                address if address.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{address}]"),
                address => address.clone(),
            },
            "port" => self.port?.to_string(),
            "ssl-port" => self.ssl_port?.to_string(),
            "registration-time-utc" => self.registration_time_utc.to_string(),
            "service-type" => json!(self.service_type?).as_str()?.to_lowercase(),
            "[" => "{".to_owned(),
            "]" => "}".to_owned(),
            _ => return None,
        })
    }
}

impl Decode for ServiceInstance {
    fn decode(data: Bytes) -> Result<Self, CodecError> {
        Ok(Json::decode(data)?.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_has_curators_keys_in_curators_order() {
        let mut instance = ServiceInstance::new("api", "::1", 80).with_id("i1");
        (instance.registration_time_utc, instance.uri_spec) = (7, None);
        let expected = r#"{"name":"api","id":"i1","address":"::1","port":80,"sslPort":null,"payload":null,"registrationTimeUTC":7,"serviceType":"DYNAMIC","uriSpec":null}"#;
        assert_eq!(serde_json::to_string(&instance).unwrap(), expected);
        assert_eq!(instance.uri().unwrap(), "http://[::1]:80");
        assert_eq!(instance.with_ssl_port(443).uri().unwrap(), "https://[::1]:443");
    }

    #[test]
    fn a_template_cannot_blow_a_uri_up() {
        let parts = vec![json!({ "value": "name", "variable": true }); 1000];
        let stored =
            json!({ "name": "a".repeat(50_000), "id": "1", "uriSpec": { "parts": parts } });
        assert!(ServiceInstance::decode(stored.to_string().into()).unwrap().uri().is_none());
    }

    #[test]
    fn missing_and_unknown_keys_are_accepted() {
        let instance =
            ServiceInstance::decode(r#"{"name":"api","id":"i1","zone":3}"#.into()).unwrap();
        assert!(instance.is_available() && instance.uri().is_none());
    }

    #[test]
    fn spring_status_and_enabled_move_together() {
        let mut instance =
            ServiceInstance::new("api", "a", 80).with_spring_metadata([("zone", "eu")]);
        instance.set_enabled(false);
        assert_eq!(
            instance.payload["metadata"],
            json!({"instance_status": "OUT_OF_SERVICE", "zone": "eu"})
        );
        instance.enabled = true;
        assert!(!instance.is_available());
    }
}
