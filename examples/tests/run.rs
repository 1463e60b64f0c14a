//! Runs every example.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use zk_recipes::Client;
use zk_recipes::discovery::ServiceRegistry;
use zk_recipes::lock::Mutex;
use zk_recipes_testkit::{TestServer, eventually, unique_path};

struct Example {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Example {
    /// With no `hosts`, it starts a server of its own.
    fn start(program: &str, hosts: &str) -> Result<Self> {
        let mut process = Command::new(program)
            .env("ZK_CONNECT", hosts)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self {
            lines: BufReader::new(process.stdout.take().context("no pipe")?).lines(),
            process,
        })
    }

    async fn next_line(&mut self) -> Result<Option<String>> {
        Ok(tokio::time::timeout(Duration::from_secs(90), self.lines.next_line()).await??)
    }

    /// Gives the next line with these words.
    async fn until(&mut self, words: &str) -> Result<String> {
        loop {
            let line =
                self.next_line().await?.with_context(|| format!("it never said {words:?}"))?;
            if line.contains(words) {
                return Ok(line);
            }
        }
    }

    async fn terminate(self) -> Result<String> {
        let id = self.process.id().context("it has exited")?;
        ensure!(Command::new("sh").args(["-c", &format!("kill {id}")]).status().await?.success());
        self.finish().await
    }

    async fn finish(mut self) -> Result<String> {
        let mut rest = String::new();
        while let Some(line) = self.next_line().await? {
            rest = rest + &line + "\n";
        }
        ensure!(self.process.wait().await?.success(), "it failed after: {rest}");
        Ok(rest)
    }
}

async fn shared_hosts() -> Result<String> {
    Ok(TestServer::shared().await?.connect_string() + &unique_path())
}

#[tokio::test]
async fn demo() -> Result<()> {
    let hosts = shared_hosts().await?;
    let mut demo = Example::start(env!("CARGO_BIN_EXE_demo"), &hosts)?;
    for words in ["IS KILLED", "IS CUT OFF", "has lost the lock", "books order", "exactly once"] {
        demo.until(words).await?;
    }
    demo.finish().await?;
    assert_eq!(Client::connect(hosts).await?.children("/").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn scheduled_job() -> Result<()> {
    let (hosts, program) = (shared_hosts().await?, env!("CARGO_BIN_EXE_scheduled_job"));
    let mut first = Example::start(program, &hosts)?;
    let last = first.until("report begun").await?;
    let rest = first.terminate().await?;
    assert!(rest.ends_with("report sent\nstopped\n"), "{rest}");
    let mut second = Example::start(program, &hosts)?;
    let last = rest.lines().rfind(|line| line.contains("report begun")).unwrap_or(&last);
    let tick = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert!(tick(&second.until("report begun").await?) > tick(last));
    second.terminate().await.map(drop)
}

#[tokio::test]
async fn sharded_workers() -> Result<()> {
    let program = env!("CARGO_BIN_EXE_sharded_workers");
    let story = Example::start(program, &shared_hosts().await?)?.finish().await?;
    assert!(
        story.contains("ada has [0, 1, 2, 3]\n  bob has [6, 7, 8, 9]\n  cy has [4, 5, 10, 11]")
            && story.contains("drain\n  ada has [0, 1, 2, 3, 6, 7]\n  cy has [4, 5, 8, 9, 10, 11]")
            && story.ends_with("cy has drained and left\n"),
        "{story}"
    );
    Ok(())
}

#[tokio::test]
async fn failover() -> Result<()> {
    let story = Example::start(env!("CARGO_BIN_EXE_failover"), "")?.finish().await?;
    assert!(
        story.contains("west fences east\nwest is active")
            && story.contains("west steps down\neast is active"),
        "{story}"
    );
    Ok(())
}

/// A running `web_service`.
struct Web {
    example: Example,
    url: String,
}

impl Web {
    async fn start(hosts: &str) -> Result<Self> {
        let mut example = Example::start(env!("CARGO_BIN_EXE_web_service"), hosts)?;
        let url = example.until("listening").await?.replace("listening on ", "");
        Ok(Self { example, url })
    }

    /// The status and the body, as one line.
    async fn get(&self, path: &str) -> String {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let request = ureq::Agent::from(config.build()).get(format!("{}{path}", self.url));
        let mut reply = tokio::task::spawn_blocking(|| request.call()).await.unwrap().unwrap();
        format!("{} {}", reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
    }

    async fn until(&self, path: &str, start: &str) -> Result<()> {
        let what = format!("{path} gives {start}");
        Ok(eventually(&what, async || self.get(path).await.starts_with(start)).await?)
    }
}

#[tokio::test]
async fn web_service() -> Result<()> {
    let (server, root) = (TestServer::shared().await?, unique_path());
    let admin = Client::connect(format!("{}{root}/examples/web", server.connect_string())).await?;
    let proxy = server.proxy()?;
    let hosts = proxy.connect_string() + &root;

    // ZooKeeper is down.
    proxy.cut();
    let (web, other) = (Web::start(&hosts).await?, Web::start(&hosts).await?);
    assert_eq!(web.get("/ready").await, "503 not loaded yet");
    assert_eq!(web.get("/").await, "200 Hello");
    assert!(web.get("/orders/1").await.starts_with("503"));
    assert!(other.example.terminate().await?.ends_with("stopped\n"));

    // It is up, with a configuration that at first does not parse.
    admin.create("/config", "{ greeting: ").await?;
    proxy.heal();
    web.until("/ready", "503 decode").await?;
    admin.set("/config", r#"{"greeting": "Servus"}"#).await?;
    web.until("/ready", "200 ready").await?;
    web.until("/peer", &format!("200 {}", web.url)).await?;
    let guard = Mutex::new(&admin, "/orders/eu%2F1").lock().await?;
    assert_eq!(web.get("/orders/eu%2F1").await, "409 busy");
    guard.release().await?;
    web.until("/orders/eu%2F1", "200 charged").await?;
    admin.set("/config", "{ greeting: ").await?;
    web.until("/ready", "200 outdated").await?;
    let (other, registry) = (Web::start(&hosts).await?, ServiceRegistry::new(&admin, "/services"));
    let registered = async || registry.instances("greeter").await.unwrap().instances.len();
    eventually("both are registered", async || registered().await == 2).await?;
    assert_eq!(other.example.terminate().await?, "stopped\n");
    assert_eq!(registered().await, 1);

    // It is down again.
    proxy.cut();
    assert!(web.get("/orders/1").await.starts_with("503"));
    assert!(web.get("/ready").await.starts_with("200"));
    assert_eq!(web.get("/").await, "200 Servus");
    assert!(web.get("/peer").await.starts_with("200 http"));
    let last_words = web.example.terminate().await?;
    assert_eq!(last_words.matches("no server has confirmed it").count(), 2, "{last_words}");
    assert!(last_words.ends_with("stopped\n"));
    Ok(())
}

#[tokio::test]
async fn blocking() -> Result<()> {
    let story =
        Example::start(env!("CARGO_BIN_EXE_blocking"), &shared_hosts().await?)?.finish().await?;
    assert_eq!(story.matches("is written").count(), 6, "{story}");
    Ok(())
}

#[tokio::test]
async fn brokers() -> Result<()> {
    let story = Example::start(env!("CARGO_BIN_EXE_brokers"), "")?.finish().await?;
    assert!(
        story.contains("controller 1 puts the partitions on 1 2 3 1")
            && story.ends_with("on 2 3 2 3\n"),
        "{story}"
    );
    Ok(())
}

#[tokio::test]
async fn shop() -> Result<()> {
    let hosts = shared_hosts().await?;
    let client = Client::connect(format!("{hosts}/examples/shop")).await?;
    let mut shop = Example::start(env!("CARGO_BIN_EXE_shop"), &hosts)?;
    shop.until("taking stock").await?;
    client.create("/config", r#"{"discount": 15}"#).await?;
    shop.until("15% off").await?;
    let registry = ServiceRegistry::new(&client, "/services");
    assert_eq!(registry.instances("shop").await?.instances.len(), 1);
    shop.terminate().await?;
    assert_eq!(registry.instances("shop").await?.instances, []);
    Ok(())
}

#[tokio::test]
async fn job_queue() -> Result<()> {
    let hosts = shared_hosts().await?;
    let story = Example::start(env!("CARGO_BIN_EXE_job_queue"), &hosts)?.finish().await?;
    for line in [
        "a worker crashed while it held huge.png",
        "huge.png is resized on try 2",
        "remote.png is resized on try 2",
        "dead letter: corrupt.png after 3 tries, because it is no image",
    ] {
        assert_eq!(story.matches(line).count(), 1, "{story}");
    }
    Ok(())
}
