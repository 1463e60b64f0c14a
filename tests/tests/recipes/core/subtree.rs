use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use zk_recipes::{Acl, AuthId, Client, ErrorKind, Permission, Subtree};
use zk_recipes_testkit::{Direction, Op};
use zk_recipes_tests::Rig;

async fn paths(subtree: Subtree) -> Result<Vec<String>> {
    Ok(subtree.nodes().map_ok(|node| node.path).try_collect().await?)
}

/// Each node's data is its path. They are sent in order, so parents must come first.
async fn create_all(client: &Client, paths: &[String]) -> Result<()> {
    let creates = paths.iter().map(|path| client.create(path, path.as_str()).into_future());
    Ok(futures_util::stream::iter(creates).buffered(200).try_for_each(async |_| Ok(())).await?)
}

#[tokio::test]
async fn a_random_tree_comes_depth_first_in_few_requests_across_a_lost_reply() -> Result<()> {
    let rig = Rig::new().await?;
    let mut random = fastrand::Rng::with_seed(17);
    let mut all = vec![rig.path.clone()];
    for number in 0..2000 {
        // "1-" sorts between "1" and "1/", which a plain sort of paths gets wrong.
        let name = format!("{}{}", number / 2, ["", "-"][number % 2]);
        all.push(format!("{}/{name}", all[random.usize(..all.len().div_ceil(4))]));
    }
    create_all(&rig.admin, &all).await?;
    all.sort_by(|one, other| one.split('/').cmp(other.split('/')));
    let (client, proxy) = rig.proxied().await?;
    let is_batched = rig.is_at_least((3, 6)).await?;
    proxy.lose_reply(if is_batched { Op::MultiRead } else { Op::Children });

    let nodes: Vec<_> = client.subtree(&rig.path).nodes().try_collect().await?;
    assert!(nodes.iter().map(|node| &node.path).eq(&all) && !proxy.is_armed());
    assert!(nodes.iter().all(|node| node.data == node.path && node.acl.is_empty()));
    let requests = [Op::MultiRead, Op::Get, Op::Children].map(|op| proxy.requests(op));
    assert!(!is_batched || requests.iter().sum::<u64>() < 200, "{requests:?}");

    all.retain(|path| zk_recipes::path::depth_below(&rig.path, path) <= Some(2));
    assert_eq!(paths(client.subtree(&rig.path).max_depth(2)).await?, all);
    Ok(())
}

#[tokio::test]
async fn it_goes_on_past_a_refusal_and_ends_at_any_other_error() -> Result<()> {
    let rig = Rig::new().await?;
    let client = Client::connect(rig.server.connect_string() + &rig.path).await?;
    create_all(&client, &["/a", "/a/hidden", "/b"].map(String::from)).await?;
    let only = |permission| [Acl::new(permission, AuthId::anyone())];
    client.set_acl("/a", &only(Permission::ADMIN), None).await?;
    client.set_acl("/b", &only(Permission::READ), None).await?;

    let read: Vec<_> = client.subtree("/").with_acls().nodes().collect().await;
    let [Ok(root), Err(refusal), Ok(last)] = &read[..] else { panic!("{read:?}") };
    assert_eq!((&*root.path, &root.acl[..]), ("/", &only(Permission::ALL)[..]));
    assert_eq!((refusal.kind(), refusal.path()), (ErrorKind::NotAuthorized, "/a"));
    assert_eq!((&*last.path, &last.acl[..]), ("/b", &only(Permission::READ)[..]));

    for (root, kind) in [("/absent", ErrorKind::NoNode), ("a", ErrorKind::InvalidInput)] {
        let read: Vec<_> = client.subtree(root).nodes().collect().await;
        assert!(matches!(&read[..], [Err(error)] if error.kind() == kind), "{read:?}");
    }
    Ok(())
}

#[tokio::test]
async fn large_nodes_are_read_only_a_little_ahead_and_deleted_ones_are_left_out() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(&rig.path, "").await?;
    for number in 100..200 {
        rig.admin.create(rig.at(&number.to_string()), vec![0; 500_000]).await?;
    }
    let (client, proxy) = rig.proxied().await?;
    let mut nodes = client.subtree(&rig.path).nodes();
    for _ in 0..2 {
        nodes.next().await.context("it has ended")??;
    }
    let received = proxy.bytes(Direction::ToClient);
    assert!(received < 40_000_000, "{received}");

    rig.admin.delete(&rig.path).recursive().await?;
    client.sync().await?;
    let rest: Vec<_> = nodes.try_collect().await?;
    assert!(rest.len() < 80, "{}", rest.len());
    Ok(())
}
