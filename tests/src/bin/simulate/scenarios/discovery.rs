//! Registrations and group members that come, change and go, while their nodes are now and then deleted by
//! hand. After healing, everyone must see everyone's latest state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use zk_recipes::discovery::{
    GroupMember, PersistentNode, ServiceInstance, ServiceProvider, ServiceRegistry,
};

use super::Scenario;
use super::views::Views;
use crate::plot::eventually;
use crate::run::{Run, one_in};
use crate::worker::Worker;

async fn delete_by_hand(parent: Arc<String>, worker: Worker) -> Result<()> {
    if one_in(4) {
        let path = format!("{parent}/w{}", fastrand::usize(..worker.run.settings.workers));
        worker.note(format_args!("deletes {path}"));
        worker.client.delete(&path).if_exists().await?;
    }
    Ok(())
}

#[derive(Default)]
pub struct Services {
    /// The port that each worker last registered.
    ports: Views<AtomicU16>,
    providers: Views<ServiceProvider>,
}

impl Services {
    async fn register(self: Arc<Self>, worker: Worker) -> Result<()> {
        let instance = ServiceInstance::new("api", "10.0.0.1", 1).with_id(worker.name());
        let registry = ServiceRegistry::new(&worker.client, "/services");
        let mut registration = registry.register(instance).await?;
        worker.note("is registered");
        let port = self.ports.show(&worker, AtomicU16::new(1));
        while one_in(2) {
            worker.run.pause().await;
            let next = port.fetch_add(1, Relaxed) + 1;
            registration.update(|instance| instance.port = Some(next)).await?;
        }
        worker.stay().await;
        worker.note("unregisters");
        if one_in(2) {
            registration.unregister().await?;
        }
        Ok(())
    }

    async fn provide(self: Arc<Self>, worker: Worker) -> Result<()> {
        let provider = ServiceRegistry::new(&worker.client, "/services").provider("api").await?;
        let _shown = self.providers.show(&worker, provider);
        std::future::pending().await
    }
}

impl Scenario for Services {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("register", &self, Self::register);
        worker.keep("provider", &self, Self::provide);
        worker.repeat("delete", &Arc::new("/services/api".into()), delete_by_hand);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let ports = self.ports.of_all(run)?.into_iter();
            let registered: BTreeMap<_, _> =
                ports.map(|(name, port)| (name, Some(port.load(Relaxed)))).collect();
            for (worker, provider) in self.providers.of_all(run)? {
                let picks = registered.iter().filter_map(|_| provider.pick());
                let picked: BTreeMap<_, _> = picks.map(|it| (it.id.clone(), it.port)).collect();
                ensure!(picked == registered, "{worker} picks {picked:?}, and not {registered:?}");
            }
            Ok(())
        }))
    }
}

#[derive(Default)]
pub struct Group {
    /// Each with its latest payload.
    members: Views<(GroupMember<String>, String)>,
}

impl Group {
    async fn join(self: Arc<Self>, worker: Worker) -> Result<()> {
        let member =
            GroupMember::join(&worker.client, "/group", worker.name(), "new".into()).await?;
        worker.note("has joined");
        let payload = fastrand::u32(..).to_string();
        member.set(payload.clone()).await?;
        let shown = self.members.show(&worker, (member, payload));
        worker.stay().await;
        worker.note("leaves");
        if let Some((member, _)) = Arc::into_inner(shown).filter(|_| one_in(2)) {
            member.leave().await?;
        }
        Ok(())
    }
}

impl Scenario for Group {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("group", &self, Self::join);
        worker.repeat("delete", &Arc::new("/group".into()), delete_by_hand);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let all = self.members.of_all(run)?;
            let members: Vec<_> = all.iter().map(|(name, it)| (&**name, Some(&it.1))).collect();
            for (worker, view) in &all {
                let snapshot = view.0.members().snapshot();
                let seen: Vec<_> = snapshot.iter().map(|it| (it.name(), it.value())).collect();
                ensure!(seen == members, "{worker} sees {seen:?}, and not {members:?}");
            }
            Ok(())
        }))
    }
}

/// Sequential nodes that are kept there. After healing each worker must have exactly one.
#[derive(Default)]
pub struct Numbered(Views<PersistentNode>);

impl Numbered {
    async fn keep(self: Arc<Self>, worker: Worker) -> Result<()> {
        let node = PersistentNode::sequential(&worker.client, "/numbered/server-", worker.name())?;
        let node = self.0.show(&worker, node);
        node.ready().await?;
        worker.note(format_args!("has the node {:?}", node.actual_path()));
        worker.stay().await;
        Ok(())
    }
}

impl Scenario for Numbered {
    fn start(self: Arc<Self>, worker: &Worker) {
        worker.keep("sequential node", &self, Self::keep);
    }

    fn check_settled<'a>(&'a self, run: &'a Arc<Run>) -> BoxFuture<'a, Result<()>> {
        Box::pin(eventually(run, || {
            let mut kept: Vec<_> =
                self.0.of_all(run)?.values().map(|it| it.actual_path()).collect();
            kept.sort();
            let names = run.sim.tree().children("/numbered").into_iter();
            let stored: Vec<_> = names.map(|name| Some(format!("/numbered/{name}"))).collect();
            ensure!(kept == stored, "the workers keep {kept:?}, and the servers have {stored:?}");
            Ok(())
        }))
    }
}
