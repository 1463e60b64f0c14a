//! What errors tell beyond their kind.

use std::error::Error as _;

use zk_recipes::lock::Mutex;
use zk_recipes::{ErrorKind, Json, LossReason, Transaction, path};
use zk_recipes_tests::{Result, Rig, kind};

#[tokio::test]
async fn errors_keep_their_cause() -> Result<()> {
    let rig = Rig::new().await?;
    rig.admin.create(&rig.path, "{").await?;
    let error = rig.admin.get_as::<Json<u32>>(&rig.path).await.unwrap_err();
    assert!(error.source().is_some_and(|cause| cause.is::<serde_json::Error>()), "{error}");
    assert_eq!(error.loss_reason(), None);

    let lock = Mutex::new(&rig.admin, rig.at("lock"));
    let lost = lock.run(async |hold| {
        rig.admin.delete(hold.nodes().next().unwrap()).await.unwrap();
        std::future::pending::<()>().await
    });
    assert_eq!(lost.await.unwrap_err().loss_reason(), Some(LossReason::NodeDeleted));
    Ok(())
}

#[tokio::test]
async fn a_missing_parent_and_the_current_version_are_named() -> Result<()> {
    let Rig { admin: client, path, .. } = &Rig::new().await?;
    let orphan = client.create(format!("{path}/child"), "").await.unwrap_err();
    assert!(orphan.to_string().ends_with(&format!("its parent {path:?} is missing")), "{orphan}");

    client.create(path, "").await?;
    client.set(path, "").await?;
    let conflicts = [
        client.set(path, "").if_version(7).await.unwrap_err(),
        client.delete(path).if_version(7).await.unwrap_err(),
        client.commit(Transaction::new().check_version(path, 7)).await.unwrap_err(),
    ];
    for conflict in conflicts {
        assert_eq!(conflict.current_version(), Some(1), "{conflict}");
        assert!(conflict.to_string().ends_with("it is now 1"), "{conflict}");
    }
    Ok(())
}

#[tokio::test]
async fn any_text_is_a_key_once_escaped() -> Result<()> {
    let rig = Rig::new().await?;
    let mut keys =
        ["", ".", "..", "%", "a/b", "a%2Fb", "\0\n\u{9f}", "🦀", "\u{e000}\u{ffff}", "é"];
    let mut guards = Vec::new();
    for key in keys {
        let lock = Mutex::new(&rig.admin, path::join(&rig.path, &path::escape(key)));
        guards.push(lock.try_lock().await?.expect("no two keys share a lock"));
    }
    let names = rig.children(&rig.path).await;
    let mut found = names.iter().map(|name| path::unescape(name)).collect::<Result<Vec<_>, _>>()?;
    found.sort();
    keys.sort();
    assert_eq!(found, keys);
    Ok(())
}

#[tokio::test]
async fn a_path_with_too_many_parents_to_make_is_refused() -> Result<()> {
    let Rig { admin: client, path, .. } = &Rig::new().await?;
    let long_name = format!("/{}", "n".repeat(5_000));
    for (name, levels, words) in
        [("/a", 1_001, "1000"), (&long_name, 100, "bytes"), ("/a", 100_000, "1000")]
    {
        let deep = &format!("{path}{}", name.repeat(levels));
        let errors = [
            client.create(deep, "").with_parents().await.unwrap_err(),
            client.update(deep, |_| Ok::<_, zk_recipes::Error>(String::new())).await.unwrap_err(),
            Mutex::new(client, deep).lock().await.unwrap_err(),
        ];
        for error in errors {
            assert!(
                error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
                "{error}"
            );
        }
        assert_eq!(kind(client.create(deep, "").await), ErrorKind::NoNode);
    }
    assert_eq!(client.exists(path).await?, None);
    client.create(format!("{path}{}", "/a".repeat(1_000)), "").with_parents().await?;
    Ok(client.delete(path).recursive().await?)
}
