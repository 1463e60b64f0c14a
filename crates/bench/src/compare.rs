//! Runs each workload for both libraries, in turns, and sets up what a turn needs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use zk_recipes::{Client, Json, Transaction};
use zk_recipes_testkit::Proxy;

use crate::bed::{Bed, DATA, leaf};
use crate::curator::Curator;
use crate::ours::{self, SERVICE, cycles, queues, trees, waits};
use crate::report::{Row, Sample, Table, percentile};
use crate::workloads::{Cycle, Job, NODES, Sizes, WARM_UP, Workload};

/// An outage changes one node in this many.
const CHANGED_ONE_IN: usize = 500;
const ROW_LIMIT: Duration = Duration::from_secs(180);

/// Keeps one JVM for all of Curator's turns, so that its JIT stays warm.
#[derive(Default)]
pub struct Comparison {
    curator: Option<Curator>,
}

impl Comparison {
    /// A row that fails is reported, and the others go on.
    pub async fn run(&mut self, bed: &Bed, workloads: &[Workload], table: &mut Table) -> Vec<Row> {
        if !bed.scale.is_quick
            && let Err(error) = self.row(bed, &WARM_UP).await
        {
            table.fail("the warm-up", &error);
        }
        let costs = if bed.is_cluster() { " | Servers' CPU for a cycle" } else { "" };
        table.header(&format!("{}{costs}", Row::HEADER));
        let mut rows = Vec::new();
        for workload in workloads.iter().filter(|it| bed.scale.wants(it.name)) {
            let row = tokio::time::timeout(ROW_LIMIT, self.row(bed, workload)).await;
            match row.context("it took too long").and_then(|row| row) {
                Ok(row) => {
                    table.row(&row);
                    rows.push(row);
                }
                Err(error) => table.fail(workload.name, &error),
            }
        }
        rows
    }

    async fn row(&mut self, bed: &Bed, workload: &Workload) -> Result<Row> {
        // After a failure it may be in the middle of a turn, so only a success puts it back.
        let mut curator = match self.curator.take() {
            Some(curator) => curator,
            None => Curator::start(bed.scale.is_quick).await?,
        };
        let mut row = Row::new(workload.name, workload.job.is_rate(), workload.target);
        let first = usize::from(!workload.warms_up);
        for round in if bed.scale.is_quick { 1..=1 } else { first..=workload.rounds } {
            let ours = Turn::new(bed, workload).await?.ours().await.context("our turn")?;
            let theirs = Turn::new(bed, workload).await?.theirs(&mut curator).await?;
            if round > 0 {
                row.add(ours, theirs);
            }
        }
        self.curator = Some(curator);
        Ok(row)
    }
}

/// One library's run of a workload, on nodes of its own.
struct Turn<'a> {
    bed: &'a Bed,
    job: Job,
    sizes: Sizes,
    root: String,
    path: String,
    hosts: String,
    /// The link that an outage cuts.
    link: Option<Proxy>,
    cpu_before: f64,
}

impl<'a> Turn<'a> {
    async fn new(bed: &'a Bed, workload: &Workload) -> Result<Self> {
        let Workload { job, sizes: Sizes { sessions, tasks, size, millis }, .. } = *workload;
        let [sessions, tasks, size, millis] =
            [sessions, tasks, size, millis].map(|full| bed.scale.sized(full));
        let is_tree = matches!(job, Job::Load | Job::Reload | Job::Delete);
        let root = if is_tree { bed.plant(size).await? } else { bed.new_node().await? };
        // A queue keeps other nodes beside its own.
        let is_queue = matches!(
            job,
            Job::Drain | Job::DrainWithPool | Job::Put | Job::PutMany | Job::Repeat(Cycle::PutOne)
        );
        let path = if is_queue { format!("{root}/jobs") } else { root.clone() };
        fill(&bed.admin, job, &path, size).await?;
        let link = (job == Job::Reload).then(|| bed.server().proxy()).transpose()?;
        let proxy = link.as_ref().or(workload.is_delayed.then_some(&bed.delayed));
        let hosts = proxy.map_or(bed.hosts(), Proxy::connect_string);
        let sizes = Sizes { sessions, tasks, size, millis };
        Ok(Self { bed, job, sizes, root, path, hosts, link, cpu_before: bed.cpu_seconds()? })
    }

    async fn ours(self) -> Result<Sample> {
        let (Sizes { sessions, tasks, size, millis }, path) = (self.sizes, &self.path);
        let clients = &ours::connect(&self.hosts, sessions).await?;
        let mut laps = 0;
        let figure = match self.job {
            Job::Repeat(cycle) => {
                let rate;
                (rate, laps) = cycles::rate(cycle, clients, path, self.sizes).await?;
                rate
            }
            Job::Pick => cycles::picks(&clients[0], path, millis).await?,
            Job::Drain | Job::DrainWithPool => {
                queues::drain(clients, path, tasks, size, millis).await?.0
            }
            Job::Put => queues::put(&clients[0], path, size, 1).await?,
            Job::PutMany => queues::put(&clients[0], path, size, queues::BATCH).await?,
            Job::Barrier => waits::barriers(clients, path, size).await?,
            Job::RegisterAll => waits::registrations(&clients[0], path, tasks, size).await?,
            Job::FirstLock => waits::first_locks(clients, path, millis).await?,
            Job::Resign => waits::resignations(clients, path, millis).await?,
            Job::Load => trees::load(&clients[0], path, size).await?.0,
            Job::Reload => self.reload(&clients[0]).await?,
            Job::Delete => trees::delete(&clients[0], path).await?,
            Job::NotifyMedian | Job::NotifyTail => {
                let (_, cache) = trees::load(&clients[0], path, 0).await?;
                let samples = trees::notifications(&self.bed.admin, &cache, path, size).await?;
                percentile(&samples, if self.job == Job::NotifyTail { 99 } else { 50 })
            }
        };
        ours::close(clients).await;
        self.end(figure, laps).await
    }

    async fn theirs(self, curator: &mut Curator) -> Result<Sample> {
        curator.ask(self.job, &self.hosts, &self.path, self.sizes).await?;
        if self.job == Job::Reload {
            curator.line().await?;
            self.outage().await?;
        }
        let line = curator.line().await?;
        let (figure, laps) = line.split_once(' ').context("no count of laps")?;
        self.end(figure.parse()?, laps.parse()?).await
    }

    async fn end(self, figure: f64, laps: usize) -> Result<Sample> {
        let micros = (self.bed.cpu_seconds()? - self.cpu_before) * 1e6;
        let server_micros = (laps > 0 && self.bed.is_cluster()).then(|| micros / laps as f64);
        self.bed.admin.delete(&self.root).recursive().if_exists().await?;
        Ok(Sample { figure, server_micros })
    }

    async fn reload(&self, client: &Client) -> Result<f64> {
        let (_, cache) = trees::load(client, &self.path, 0).await?;
        let mut changes = cache.changes();
        trees::until_live(&mut changes).await?;
        let (changed, start) = (self.outage().await?, Instant::now());
        ensure!(trees::until_live(&mut changes).await? == changed, "it missed changes");
        Ok(ours::millis_since(start))
    }

    /// Changes nodes all over the tree while the link is cut, and says how many.
    async fn outage(&self) -> Result<usize> {
        let link = self.link.as_ref().context("no link to cut")?;
        let writes = (0..self.sizes.size)
            .step_by(CHANGED_ONE_IN)
            .fold(Transaction::new(), |all, index| all.set(leaf(&self.path, index), DATA));
        link.cut();
        let changed = self.bed.admin.commit(writes).await?.len();
        link.heal();
        Ok(changed)
    }
}

/// Makes the items, instances or members that a job starts with.
async fn fill(admin: &Client, job: Job, path: &str, size: usize) -> Result<()> {
    let nodes =
        match job {
            Job::Drain | Job::DrainWithPool => return queues::fill(admin, path, size).await,
            Job::Pick | Job::Repeat(Cycle::Register | Cycle::Instances) => {
                let service = format!("{path}/{SERVICE}");
                (0..size).fold(Transaction::new().create(&service, ""), |all, _| {
                    let instance = ours::instance();
                    all.create(format!("{service}/{}", instance.id), Json(&instance))
                })
            }
            Job::Repeat(Cycle::Get | Cycle::Set | Cycle::Mix) => {
                try_join_all((0..NODES).map(|node| {
                    admin.create(format!("{path}/{node}"), vec![0; size]).into_future()
                }))
                .await?;
                return Ok(());
            }
            Job::Repeat(Cycle::Group) => (0..size)
                .fold(Transaction::new(), |all, id| all.create(format!("{path}/{id}"), DATA)),
            _ => return Ok(()),
        };
    admin.commit(nodes).await?;
    Ok(())
}
