//! Service discovery and group membership on ZooKeeper, shared with Curator and Spring Cloud.
//!
//! ```
//! use zk_recipes_discovery::{ServiceInstance, ServiceRegistry};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_recipes_testkit::TestServer::start().await?;
//! # let client = zk_recipes_core::Client::connect(server.connect_string()).await?;
//! let registry = ServiceRegistry::new(&client, "/services");
//!
//! // In the service:
//! let registration = registry.register(ServiceInstance::new("api", "10.0.0.5", 8080)).await?;
//!
//! // In its clients:
//! let api = registry.provider("api").await?;
//! assert_eq!(api.pick().unwrap().uri().unwrap(), "http://10.0.0.5:8080");
//! # registration.unregister().await?; Ok(()) }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | To register a service, or list them | [`ServiceRegistry`] |
//! | To choose an instance for each request | [`ServiceProvider`] |
//! | To know who else is there | [`GroupMember`] |
//! | Any node that stays while the process runs | [`PersistentNode`] |
//!
//! The `tower` feature adds `ServiceRegistry::discover`, which feeds tower's load balancers.

// This crate's tests are in the repository's tests/tests/recipes/discovery.

#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout)]

#[cfg(feature = "tower")]
mod discover;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod group;
mod instance;
mod node_task;
mod payload;
mod persistent;
mod pool;
mod provider;
mod registry;
mod slots;

pub use group::GroupMember;
pub use instance::{ServiceInstance, ServiceType, UriPart, UriSpec};
pub use persistent::PersistentNode;
pub use provider::{ServiceProvider, Strategy};
pub use registry::{Listing, Registration, ServiceRegistry};
