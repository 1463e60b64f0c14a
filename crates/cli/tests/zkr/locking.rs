use anyhow::Result;
use nix::sys::signal::Signal;
use zk_recipes::lock::Mutex;
use zk_recipes_testkit::eventually;

use crate::{Running, Site, ZKR, finish, is_running};

#[tokio::test]
async fn it_passes_on_the_token_the_arguments_and_the_status() -> Result<()> {
    let site = Site::new().await?;
    let (code, token) =
        finish(&mut site.zkr("lock /job", Some("echo $ZK_FENCING_TOKEN; exit 7"))).await?;
    let next = Mutex::new(&site.client, "/job").try_lock().await?.unwrap();
    assert!(code == 7 && (1..next.fencing_token().get()).contains(&token.trim().parse()?));
    assert_eq!(
        site.run("lock /other -- echo $HOME;x --json").await?,
        (0, "$HOME;x --json\n".into())
    );
    assert_eq!(finish(&mut site.zkr("lock /other", Some("kill -KILL $$"))).await?.0, 137);
    assert_eq!(site.run("lock /other -- /no/such/program").await?.0, 127);
    Ok(())
}

#[tokio::test]
async fn it_exits_with_75_if_the_lock_is_not_had_in_time() -> Result<()> {
    let site = Site::new().await?;
    let _guard = Mutex::new(&site.client, "/job").lock().await?;
    for timeout in ["0", "300ms"] {
        let (code, output) =
            site.run(&format!("lock /job --timeout {timeout} -- echo ran")).await?;
        assert!(code == 75 && !output.contains("ran\n"), "{output}");
    }
    let mut waiter = site.start("lock /job", Some("true"))?;
    eventually("it waits", async || site.client.children("/job").await.unwrap().len() == 2).await?;
    waiter.signal(Signal::SIGINT)?;
    assert_eq!((waiter.code().await?, site.client.children("/job").await?.len()), (Some(130), 1));
    site.proxy.cut();
    assert_eq!(site.run("lock /job --timeout 1s -- true").await?.0, 75);
    Ok(())
}

#[tokio::test]
async fn signals_reach_the_command() -> Result<()> {
    let site = Site::new().await?;
    let script =
        "trap 'echo hup' HUP; trap 'exit 3' TERM; echo ready; while :; do sleep 0.05; done";
    let mut zkr = site.start("lock /job", Some(script))?;
    zkr.line().await?;
    zkr.signal(Signal::SIGHUP)?;
    assert_eq!(zkr.line().await?, "hup");
    zkr.signal(Signal::SIGTERM)?;
    assert_eq!(zkr.code().await?, Some(3));
    Ok(())
}

#[tokio::test]
async fn the_command_can_read_the_terminal() -> Result<()> {
    let site = Site::new().await?;
    let line = format!("{ZKR} lock /job -- sh -c 'read a; echo got $a'; read b; echo then $b");
    let session =
        format!("printf 'one\\ntwo\\n' | script -qec \"{}\" /dev/null", line.replace('$', "\\$"));
    let (_, output) =
        finish(site.command("sh").env("SHELL", "/bin/sh").args(["-c", &session])).await?;
    assert!(output.contains("got one") && output.contains("then two"), "{output}");
    Ok(())
}

#[tokio::test]
async fn shared_locks_and_permits_let_several_in() -> Result<()> {
    let site = Site::new().await?;
    for (words, role) in [("lock /rw --shared", "reading"), ("lock /pool --permits 2", "holding")] {
        let mut holders = [(); 2]
            .map(|()| site.start(words, Some("echo in $ZK_FENCING_TOKEN; sleep 100")).unwrap());
        for holder in &mut holders {
            assert_eq!(holder.line().await?, "in");
        }
        let path = words.split(' ').nth(1).unwrap();
        assert_eq!(site.run(&format!("holders {path}")).await?.1.matches(role).count(), 2);
        let rival = if role == "reading" { "lock /rw" } else { words };
        assert_eq!(site.run(&format!("{rival} --timeout 0 -- true")).await?.0, 75);
    }
    Ok(())
}

#[tokio::test]
async fn a_write_lock_has_curators_name_and_keeps_readers_out() -> Result<()> {
    let site = Site::new().await?;
    let mut writer = site.start("lock /rw --write", Some("echo $ZK_FENCING_TOKEN; sleep 100"))?;
    assert!(writer.line().await?.parse::<u64>()? > 0);
    assert!(site.client.children("/rw").await?[0].contains("__WRIT__"));
    assert_eq!(site.run("lock /rw --shared --timeout 0 -- true").await?.0, 75);
    Ok(())
}

#[tokio::test]
async fn elect_restarts_the_command_each_term_and_hands_over_on_term() -> Result<()> {
    let site = Site::new().await?;
    let stand = |id: &str| {
        site.start(
            &format!("elect /boss --id {id}"),
            Some("echo $ZK_FENCING_TOKEN $$; exec sleep 100"),
        )
    };
    let term_of = async |zkr: &mut Running| {
        let line = zkr.line().await?;
        let (token, id) = line.split_once(' ').unwrap();
        anyhow::Ok((token.parse::<i64>()?, id.to_owned()))
    };
    let mut first = stand("first")?;
    let old = term_of(&mut first).await?;
    site.client.delete("/boss").recursive().await?;
    let new = term_of(&mut first).await?;
    assert!(new.0 > old.0 && !is_running(&old.1));
    assert_eq!(site.run("leader /boss").await?, (0, "first\n".into()));

    let (mut second, mut follower) = (stand("second")?, site.start("leader /boss --follow", None)?);
    assert_eq!(follower.line().await?, "first");
    eventually("both stand", async || site.client.children("/boss").await.unwrap().len() == 2)
        .await?;
    first.signal(Signal::SIGTERM)?;
    term_of(&mut second).await?;
    assert!(!is_running(&new.1));
    assert_eq!((first.code().await?, follower.line().await?), (Some(0), "second".into()));
    assert_eq!(finish(&mut site.zkr("elect /other --id x", Some("exit 4"))).await?.0, 4);
    assert_eq!(site.run("leader /other").await?.0, 1);
    Ok(())
}

#[tokio::test]
async fn a_stopped_command_still_gets_its_signal() -> Result<()> {
    let site = Site::new().await?;
    let mut zkr = site.start("lock /job", Some("echo $$; kill -STOP $$; sleep 100"))?;
    let stat = format!("/proc/{}/stat", zkr.line().await?);
    eventually("it is stopped", async || std::fs::read_to_string(&stat).unwrap().contains(") T "))
        .await?;
    zkr.signal(Signal::SIGTERM)?;
    assert_eq!(zkr.code().await?, Some(143));
    Ok(())
}
