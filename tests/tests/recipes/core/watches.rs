use std::time::Duration;

use zk_recipes::WatchEvent::{Changed, Created, Deleted, Live, Stale};
use zk_recipes::{Client, Watch, WatchEvent};
use zk_recipes_testkit::Op;
use zk_recipes_tests::{Result, Rig, soon};

async fn news(watch: &mut Watch) -> Result<Vec<WatchEvent>> {
    soon(watch.reader().catch_up()).await?;
    Ok(std::iter::from_fn(|| watch.try_next()).collect())
}

#[tokio::test]
async fn watches_on_one_path_each_see_their_own_depth() -> Result<()> {
    let rig = Rig::new().await?;
    let client = Client::connect(rig.server.connect_string() + &rig.path).await?;
    let mut watches = Vec::new();
    for start in [Client::watch_tree, Client::watch_children, Client::watch_node] {
        let mut watch = start(&client, "/a")?;
        assert_eq!(news(&mut watch).await?, [Live]);
        watches.push(watch);
    }
    let mut expect = async |event: WatchEvent, seen_by: usize| {
        for (index, watch) in watches.iter_mut().enumerate() {
            assert_eq!(
                news(watch).await.unwrap(),
                Vec::from_iter((index < seen_by).then(|| event.clone()))
            );
        }
    };
    let levels = [("/a", 3), ("/a/b", 2), ("/a/b/c", 1)];
    for (path, seen_by) in levels {
        client.create(path, "").await?;
        expect(Created(path.into()), seen_by).await;
        client.set(path, "").await?;
        expect(Changed(path.into()), seen_by).await;
    }
    for (path, seen_by) in levels.into_iter().rev() {
        client.delete(path).await?;
        expect(Deleted(path.into()), seen_by).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_watch_comes_back_after_a_reconnect_and_an_expiry() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let mut watch = client.watch_tree(&rig.path)?;
    assert_eq!(soon(watch.next()).await, Some(Live));
    for expire in [false, true] {
        proxy.cut();
        assert_eq!(soon(watch.next()).await, Some(Stale));
        if expire {
            proxy.expire_sessions().await?;
        }
        proxy.heal();
        assert_eq!(soon(watch.next()).await, Some(Live));
        rig.admin.create(&rig.path, "").or_set().await?;
        let expected = if expire { Changed(rig.path.clone()) } else { Created(rig.path.clone()) };
        assert_eq!(soon(watch.next()).await, Some(expected));
    }
    Ok(())
}

#[tokio::test]
async fn a_read_after_an_event_first_catches_up_with_the_watch() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied_with(Duration::from_secs(60)).await?;
    let mut watch = client.watch_node(&rig.path)?;
    soon(watch.next()).await;
    client.exists(&rig.path).await?;
    client.exists(&rig.path).await?;
    assert_eq!(proxy.requests(Op::Sync), 1);
    Ok(())
}

/// The delete lands after the reader's request, and before an old server's watch can look.
#[tokio::test]
async fn the_end_of_a_node_that_only_the_reader_saw_is_reported() -> Result<()> {
    const EACH_WAY: Duration = Duration::from_millis(200);
    let rig = Rig::new().await?;
    let (client, proxy) = rig.proxied().await?;
    let mut watch = client.watch_node(&rig.path)?;
    proxy.delay(EACH_WAY);
    let mut was_seen = false;
    for _ in 0..50 {
        news(&mut watch).await?;
        rig.admin.create(&rig.path, "").await?;
        let reader = watch.reader();
        let read = reader.get_many(vec![rig.path.clone()], |_, node| was_seen = node.is_ok());
        let delete = async {
            tokio::time::sleep(EACH_WAY * 3 / 2).await;
            rig.admin.delete(&rig.path).await
        };
        tokio::try_join!(read, delete)?;
        if was_seen {
            break;
        }
    }
    assert!(was_seen, "the reader never saw the node");
    assert_eq!(news(&mut watch).await?.last(), Some(&Deleted(rig.path.clone())));
    Ok(())
}
