//! A connection to Postgres that goes silent, as when a firewall forgets it.

use callspec::prelude::*;
use callspec::store::{Change, List, SessionStore, Write};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::common::database::relayed_store;
use crate::common::*;

/// A connection passes nothing on once it has met this.
const SILENCER: &str = "silencer";

#[tokio::test]
async fn a_silent_connection_holds_up_only_its_group_and_only_until_a_caller_gives_up() -> Result<()>
{
    let Some(url) = crate::fresh_database("DATABASE_URL").await else {
        return Ok(());
    };
    let store = relayed_store(&url, relay).await?;
    let write = async |session: &str, patience| {
        let write = Write::new(session, vec![Change::put("log", "key", "text")]);
        timeout(patience, store.write(&write)).await
    };

    let later = async {
        tokio::time::sleep(millis(200)).await;
        write("later", SECOND * 2).await
    };
    let (silenced, beside, later) = tokio::join!(
        write(SILENCER, SECOND * 3),
        write("beside", SECOND * 20),
        later
    );
    assert!(silenced.is_err());
    assert_eq!([beside.unwrap()?.writes, later.unwrap()?.writes], [1, 1]);
    assert_eq!(store.list(&List::first(10)).await?.len(), 2);
    Ok(())
}

async fn relay(mut client: TcpStream, mut server: TcpStream) {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let upwards_until_silenced = async {
        let mut bytes = Vec::with_capacity(1 << 16);
        while from_client.read_buf(&mut bytes).await? > 0
            && !String::from_utf8_lossy(&bytes).contains(SILENCER)
        {
            to_server.write_all(&bytes).await?;
            bytes.clear();
        }
        std::io::Result::Ok(())
    };
    tokio::select! {
        _ = upwards_until_silenced => {}
        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
    }
    // Both sockets stay open.
    std::future::pending().await
}
