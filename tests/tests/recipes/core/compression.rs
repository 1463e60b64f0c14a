//! Gzip as a codec and for a whole connection.

use zk_recipes::cache::NodeCache;
use zk_recipes::counter::SharedValue;
use zk_recipes::{Bytes, Client, ErrorKind, Gzip, LimitedGzip};
use zk_recipes_tests::{Result, Rig, kind};

pub async fn compressing(rig: &Rig) -> Result<Client> {
    Ok(Client::builder().hosts(rig.server.connect_string()).compress_everything().connect().await?)
}

#[tokio::test]
async fn data_that_expands_too_far_is_refused_and_harms_nothing_else() -> Result<()> {
    let rig = Rig::new().await?;
    let client = compressing(&rig).await?;
    let (huge, plain) = (rig.at("huge"), rig.at("plain"));
    let zeros = LimitedGzip::<_, { usize::MAX }>(vec![0; (16 << 20) + 1]);
    rig.admin.create(&huge, zeros).with_parents().await?;
    rig.admin.create(&plain, "plain").await?;
    assert_eq!(kind(rig.admin.get_as::<Gzip<Bytes>>(&huge).await), ErrorKind::BadData);
    assert_eq!(kind(client.get(&huge).await), ErrorKind::BadData);

    let (huge, plain) =
        (NodeCache::<Bytes>::new(&client, huge)?, NodeCache::<String>::new(&client, plain)?);
    tokio::try_join!(huge.ready(), plain.ready())?;
    assert_eq!(huge.entry().unwrap().error().unwrap().kind(), ErrorKind::BadData);
    assert_eq!(*plain.get().unwrap(), "plain");
    Ok(())
}

#[tokio::test]
async fn the_gzip_codec_reads_what_the_connection_has_expanded() -> Result<()> {
    let rig = Rig::new().await?;
    let client = compressing(&rig).await?;
    let (once, twice, plain) = (&rig.at("once"), &rig.at("twice"), &rig.at("plain"));
    rig.admin.create(once, Gzip("text")).with_parents().await?;
    rig.admin.create(twice, Gzip(Gzip("text"))).await?;
    rig.admin.create(plain, "text").await?;
    assert_eq!(kind(rig.admin.get_as::<Gzip<String>>(plain).await), ErrorKind::BadData);

    let text = Gzip(String::from("text"));
    for path in [once, twice] {
        assert_eq!(client.get_as::<Gzip<String>>(path).await?.value, text);
        assert_eq!(kind(client.get_as::<LimitedGzip<String, 3>>(path).await), ErrorKind::BadData);
        let cache = NodeCache::<Option<Gzip<String>>>::new(&client, path)?;
        cache.ready().await?;
        assert_eq!(*cache.get().unwrap(), Some(text.clone()));
        let shared = SharedValue::<Gzip<String>>::open(&client, path, Gzip::default()).await?;
        assert_eq!(shared.get()?.value, text);
        shared.update(|Gzip(old)| Gzip(old + "!")).await?;
        assert_eq!(shared.get()?.value.0, "text!");
    }
    Ok(())
}
