//! Worker processes on an ensemble, and the faults that strike them.

use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::process::Command;
use zk_recipes_testkit::{Direction, Proxy, TestEnsemble};
use zk_recipes_tests::{Peer, Result, history};

const HISTORY: &str = "history";
const KINDS_OF_FAULT: u8 = 15;

pub struct Cluster {
    pub ensemble: TestEnsemble,
    pub workers: Vec<Worker>,
    /// Has the history, and a file for each tick that has started.
    folder: TempDir,
    stopped_servers: Vec<usize>,
    /// The kinds of fault that have yet to take their turn, so that a short run has all of them.
    deck: Vec<u8>,
}

pub struct Worker {
    pub name: String,
    pub process: Peer,
    /// One to each server.
    links: Vec<Proxy>,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        let (ensemble, folder) = (TestEnsemble::start().await?, TempDir::new()?);
        std::fs::write(folder.path().join(HISTORY), "")?;
        Ok(Self {
            ensemble,
            workers: Vec::new(),
            folder,
            stopped_servers: Vec::new(),
            deck: Vec::new(),
        })
    }

    pub fn add_worker(&mut self, name: String, seed: u64) -> Result<()> {
        let links = self
            .ensemble
            .servers()
            .iter()
            .map(|server| server.proxy())
            .collect::<Result<Vec<_>, _>>()?;
        let hosts: Vec<_> = links.iter().map(Proxy::connect_string).collect();
        let process = Peer::start(&mut self.command(&hosts.join(","), &name, seed))?;
        self.workers.push(Worker { name, process, links });
        Ok(())
    }

    pub fn command(&self, hosts: &str, name: &str, seed: u64) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_chaos-worker"));
        command.args([hosts, name]).arg(self.folder.path().join(HISTORY)).arg(seed.to_string());
        command
    }

    pub fn repeated_ticks(&self) -> Result<Vec<String>> {
        let mut repeated = Vec::new();
        for file in self.folder.path().read_dir()? {
            let name = file?.file_name().display().to_string();
            repeated.extend(
                name.strip_prefix("twice-")
                    .map(|due| format!("the tick at {due} has started twice")),
            );
        }
        Ok(repeated)
    }

    pub fn holds(&self) -> Result<Vec<history::Sighting>> {
        Ok(history::holds(&std::fs::read_to_string(self.folder.path().join(HISTORY))?)?)
    }

    /// Starts one fault, and names it.
    pub async fn strike(&mut self, random: &mut fastrand::Rng) -> Result<&'static str> {
        let (server, index, detail) =
            (random.usize(..3), random.usize(..self.workers.len()), random.u64(..));
        if self.deck.is_empty() {
            self.deck.extend(0..KINDS_OF_FAULT);
        }
        let kind = self.deck.swap_remove(random.usize(..self.deck.len()));
        let worker = &self.workers[index];
        let (name, fault): (_, fn(&Proxy)) = match kind {
            0 => ("silent worker", Proxy::silence),
            1 => ("cut worker", Proxy::cut),
            2 => ("slow worker", |link| link.delay(Duration::from_millis(400))),
            3 => {
                self.workers.iter().for_each(|worker| worker.links[server].silence());
                return Ok("silent server");
            }
            4 => {
                self.links().for_each(|link| link.lose_reply_after(detail as usize % 20));
                return Ok("lost replies");
            }
            5 => return worker.process.signal(Signal::STOP).map(|()| "frozen worker"),
            6 => {
                worker.process.signal(Signal::KILL)?;
                let name = self.workers.remove(index).name;
                return self.add_worker(name, detail).map(|()| "killed worker");
            }
            7 => {
                self.ensemble.servers()[server].stop();
                self.stopped_servers.push(server);
                return Ok("killed server");
            }
            8 if !self.stopped_servers.contains(&server) => {
                self.ensemble.servers()[server].freeze()?;
                return Ok("frozen server");
            }
            9 => {
                self.ensemble.cut(server, (server + 1) % 3);
                return Ok("cut between servers");
            }
            // With another fault under way, there may be no majority to depose it.
            10 => {
                return Ok(tokio::time::timeout(
                    Duration::from_secs(5),
                    self.ensemble.depose_leader(),
                )
                .await
                .map_or("no quorum", |_| "deposed leader"));
            }
            11 => ("deaf worker", |link| link.hold(Direction::ToClient)),
            12 => {
                self.ensemble.hold(server, (server + 1 + detail as usize % 2) % 3);
                return Ok("one-way stall between servers");
            }
            // A backlog arrives, and the answers to it do not.
            13 => {
                let (from, to) = (server, (server + 1 + detail as usize % 2) % 3);
                self.ensemble.hold(from, to);
                tokio::time::sleep(Duration::from_millis(500 + detail % 3000)).await;
                self.ensemble.hold(to, from);
                self.ensemble.release(from, to);
                return Ok("stall that changes direction");
            }
            _ => {
                self.ensemble.isolate(server);
                return Ok("isolated server");
            }
        };
        worker.links.iter().for_each(fault);
        Ok(name)
    }

    pub async fn heal(&mut self) -> Result<()> {
        self.ensemble.heal();
        self.links().for_each(Proxy::heal);
        self.links().for_each(Proxy::disarm);
        self.workers.iter().try_for_each(|worker| worker.process.signal(Signal::CONT))?;
        let stopped = std::mem::take(&mut self.stopped_servers);
        let revivals = self.ensemble.servers().iter().enumerate().map(|(index, server)| {
            let is_stopped = stopped.contains(&index);
            async move { if is_stopped { server.restart().await } else { server.thaw() } }
        });
        futures_util::future::try_join_all(revivals).await?;
        Ok(())
    }

    fn links(&self) -> impl Iterator<Item = &Proxy> {
        self.workers.iter().flat_map(|worker| &worker.links)
    }
}
