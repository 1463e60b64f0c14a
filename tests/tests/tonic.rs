//! A real tonic client that is balanced by the registry's tower stream.

use std::collections::BTreeSet;
use std::convert::Infallible;

use bytes::{Buf, BufMut};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http;
use tonic::transport::channel::Change;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};
use tower::{discover, service_fn};
use zk_recipes::discovery::{Registration, ServiceInstance, ServiceRegistry};
use zk_recipes_testkit::eventually;
use zk_recipes_tests::{Result, Rig, soon};

/// Messages of one byte, which need no generated code.
struct OneByte;

impl Codec for OneByte {
    type Encode = u8;
    type Decode = u8;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for OneByte {
    type Item = u8;
    type Error = Status;

    fn encode(&mut self, byte: u8, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_u8(byte);
        Ok(())
    }
}

impl Decoder for OneByte {
    type Item = u8;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<u8>, Status> {
        Ok(buffer.try_get_u8().ok())
    }
}

/// Registers a server that answers each call with its `id`, and serves on after it has unregistered.
async fn serve(registry: &ServiceRegistry, id: u8) -> Result<Registration> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?.with_nodelay(Some(true));
    let instance = ServiceInstance::new("api", "127.0.0.1", incoming.local_addr()?.port());
    let service = service_fn(move |request: http::Request<tonic::body::Body>| async move {
        let method = service_fn(move |_: Request<u8>| async move { Ok(Response::new(id)) });
        Ok::<_, Infallible>(tonic::server::Grpc::new(OneByte).unary(method, request).await)
    });
    tokio::spawn(Server::builder().serve_with_incoming(service, incoming));
    Ok(registry.register(instance).await?)
}

fn balanced(registry: &ServiceRegistry) -> Result<Channel> {
    let mut changes = registry.discover("api", |it| Endpoint::from_shared(it.uri()?).ok())?;
    let (channel, sender) = Channel::balance_channel(16);
    tokio::spawn(async move {
        while let Some(Ok(change)) = changes.next().await {
            let change = match change {
                discover::Change::Insert(key, Some(endpoint)) => Change::Insert(key, endpoint),
                discover::Change::Insert(key, None) | discover::Change::Remove(key) => {
                    Change::Remove(key)
                }
            };
            if sender.send(change).await.is_err() {
                break;
            }
        }
    });
    Ok(channel)
}

/// Who answers forty calls, none of which may fail.
async fn answerers(channel: &Channel) -> Vec<u8> {
    let (mut client, mut ids) = (tonic::client::Grpc::new(channel.clone()), BTreeSet::new());
    for _ in 0..40 {
        soon(client.ready()).await.unwrap();
        let call = client.unary(Request::new(0), "/test.Api/Who".parse().unwrap(), OneByte);
        ids.insert(soon(call).await.unwrap().into_inner());
    }
    Vec::from_iter(ids)
}

#[tokio::test]
async fn calls_go_to_the_available_instances_also_in_an_outage() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let registry = ServiceRegistry::new(&rig.admin, &rig.path);
    let channel = balanced(&ServiceRegistry::new(&client, &rig.path))?;
    let until = async |ids: &[u8]| {
        eventually(&format!("{ids:?} answer"), async || answerers(&channel).await == ids).await
    };
    let (mut one, two) = (serve(&registry, 1).await?, serve(&registry, 2).await?);
    until(&[1, 2]).await?;
    one.set_enabled(false).await?;
    until(&[2]).await?;

    proxy.cut();
    eventually("it notices", async || !client.state().is_connected()).await?;
    let _three = serve(&registry, 3).await?;
    assert_eq!(answerers(&channel).await, [2]);
    proxy.heal();
    until(&[2, 3]).await?;
    two.unregister().await?;
    Ok(until(&[3]).await?)
}
