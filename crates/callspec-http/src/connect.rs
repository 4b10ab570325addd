//! From a URL to an open byte stream: TCP, a proxy, TLS.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use callspec_util::BoxError;
use callspec_util::ConfigError;
use callspec_util::host::is_loopback;
use callspec_util::lock;
use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use crate::error::ForbiddenAddress;

const PRIVATE: &str =
    "is a private address: send the bytes, or use `allow_private_downloads` on the client";

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(super) struct Stream {
    pub(super) io: Box<dyn Io>,
    pub(super) is_http2: bool,
    /// The proxy that plain HTTP requests on this stream are addressed to.
    pub(super) forwarder: Option<Intercept>,
}

pub(super) type AddressPolicy = Arc<dyn Fn(&str, IpAddr) -> bool + Send + Sync>;

pub(super) struct Connector {
    pub(super) policy: Option<AddressPolicy>,
    tcp: HttpConnector,
    proxies: Matcher,
    proxy_loopback: bool,
    extra_roots: Vec<CertificateDer<'static>>,
    tls: Mutex<Option<TlsConnector>>,
    pub(super) timeout: Duration,
}

impl Connector {
    pub(super) fn new(
        proxies: Matcher,
        proxy_loopback: bool,
        extra_roots: Vec<CertificateDer<'static>>,
        timeout: Duration,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_keepalive(Some(Duration::from_secs(60)));
        Self {
            policy: None,
            tcp,
            proxies,
            proxy_loopback,
            extra_roots,
            tls: Mutex::new(None),
            timeout,
        }
    }

    pub(super) async fn connect(&self, uri: &Uri, public_only: bool) -> Result<Stream, BoxError> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_tls = uri.scheme() == Some(&Scheme::HTTPS);
        let may_proxy = self.policy.is_none() && (self.proxy_loopback || !is_loopback(host));
        let proxy = self.proxies.intercept(uri).filter(|_| may_proxy);
        if let Some(proxy) = &proxy
            && proxy.uri().scheme() != Some(&Scheme::HTTP)
        {
            return Err(ConfigError::new("only http:// proxies are supported").into());
        }
        let port = uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
        // Behind a proxy a name may not resolve here at all, and the proxy decides where it leads.
        let must_check =
            public_only && (proxy.is_none() || host.parse::<IpAddr>().is_ok() || is_loopback(host));
        let checked = if must_check {
            Some(addresses(host, port, is_public, PRIVATE).await?)
        } else if let Some(policy) = &self.policy {
            let permits = |ip| policy(host, ip);
            Some(addresses(host, port, permits, "is not an allowed address").await?)
        } else {
            None
        };
        let tcp = match (&proxy, checked) {
            (Some(proxy), _) => Box::pin(self.through(proxy, uri, is_tls)).await?,
            (None, Some(addresses)) => tokio::net::TcpStream::connect(&*addresses).await?,
            (None, None) => self.tcp.clone().oneshot(uri.clone()).await?.into_inner(),
        };
        tcp.set_nodelay(true)?;
        if !is_tls {
            return Ok(Stream {
                io: Box::new(tcp),
                is_http2: false,
                forwarder: proxy,
            });
        }
        let connector = self.tls()?;
        let server_name = ServerName::try_from(host.to_owned())?;
        // The handshake is several kilobytes, which a request that waits for it need not reserve.
        let tls = Box::pin(connector.connect(server_name, tcp))
            .await
            .map_err(|error| handshake_error(host, error))?;
        let (_, session) = tls.get_ref();
        let is_http2 = session.alpn_protocol() == Some(b"h2");
        Ok(Stream {
            io: Box::new(tls),
            is_http2,
            forwarder: None,
        })
    }

    async fn through(
        &self,
        proxy: &Intercept,
        uri: &Uri,
        is_tls: bool,
    ) -> Result<tokio::net::TcpStream, BoxError> {
        if !is_tls {
            let stream = self.tcp.clone().oneshot(proxy.uri().clone()).await?;
            return Ok(stream.into_inner());
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), self.tcp.clone());
        if let Some(auth) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(auth.clone());
        }
        Ok(tunnel.oneshot(uri.clone()).await?.into_inner())
    }

    fn tls(&self) -> Result<TlsConnector, BoxError> {
        let mut slot = lock(&self.tls);
        if let Some(tls) = &*slot {
            return Ok(tls.clone());
        }
        #[allow(
            deprecated,
            reason = "ring builds fastest; an application that installs aws-lc-rs gets that"
        )]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let provider = rustls::crypto::CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(ring);
        let roots = self.extra_roots.clone();
        let verifier =
            Verifier::new_with_extra_roots(roots, provider.clone()).map_err(|error| {
                ConfigError::new(format!(
                    "the platform's root certificates cannot be loaded: {error}"
                ))
            })?;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let tls = TlsConnector::from(Arc::new(config));
        *slot = Some(tls.clone());
        Ok(tls)
    }
}

/// An untrusted certificate is a matter of set-up, which no retry would mend.
fn handshake_error(host: &str, error: std::io::Error) -> BoxError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            let advice = "to trust a private authority, set SSL_CERT_FILE or `root_certificates`";
            ConfigError::new(format!("{host}: {error}; {advice}")).into()
        }
        _ => error.into(),
    }
}

/// The addresses that are connected to are the ones that were checked, so a second look-up cannot
/// differ.
async fn addresses(
    host: &str,
    port: u16,
    permits: impl Fn(IpAddr) -> bool,
    why_not: &str,
) -> Result<Vec<std::net::SocketAddr>, BoxError> {
    let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
    let is_allowed = addresses
        .iter()
        .all(|address| permits(address.ip().to_canonical()));
    if is_allowed {
        Ok(addresses)
    } else {
        Err(ForbiddenAddress(format!("{host} {why_not}")).into())
    }
}

fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let reserved = matches!(
                ip.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18..20, ..]
            );
            !(reserved || ip.is_loopback() || ip.is_private() || ip.is_link_local())
        }
        // Global unicast, less the ranges that carry an IPv4 address inside.
        IpAddr::V6(ip) => {
            matches!(ip.segments(), [0x2000..0x4000, ..])
                && !matches!(ip.segments(), [0x2002, ..] | [0x2001, 0, ..])
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_public_addresses_pass() {
        let passes = |ip: &str| super::is_public(ip.parse().unwrap());
        for private in [
            "127.0.0.1",
            "10.1.2.3",
            "172.16.0.1",
            "192.168.1.1",
            "169.254.1.1",
            "100.64.0.1",
            "0.0.0.0",
        ] {
            assert!(
                !passes(private) && !passes(&format!("::ffff:{private}")),
                "{private}"
            );
        }
        assert!(
            ![
                "::1",
                "::",
                "fe80::1",
                "fd00::1",
                "64:ff9b::a00:1",
                "2002:a00:1::"
            ]
            .into_iter()
            .any(passes)
        );
        assert!(["203.0.113.9", "2001:db8::1"].into_iter().all(passes));
    }
}
