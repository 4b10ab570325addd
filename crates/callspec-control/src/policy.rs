//! Where the plane may connect. Nodes choose their own URLs, so this is checked for each
//! connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use callspec_util::ConfigError;
use callspec_util::setting::tidy;
use ipnet::IpNet;

/// Cloud metadata services that are outside the link-local ranges.
const METADATA: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Default)]
pub(crate) struct Policy {
    names: Vec<String>,
    ranges: Vec<IpNet>,
}

impl Policy {
    pub(crate) fn new(allowed: &[String]) -> Result<Self, ConfigError> {
        let mut policy = Self::default();
        for entry in allowed {
            let entry = tidy(entry);
            if entry.is_empty() {
                continue;
            }
            match entry.parse().or(entry.parse::<IpAddr>().map(IpNet::from)) {
                Ok(range) => policy.ranges.push(range),
                Err(_) if !entry.contains([':', '/']) => {
                    policy.names.push(entry.to_ascii_lowercase())
                }
                Err(_) => {
                    return Err(ConfigError::new(format!(
                        "{entry:?} is no host name, address or CIDR range"
                    )));
                }
            }
        }
        Ok(policy)
    }

    pub(crate) fn permits(&self, host: &str, ip: IpAddr) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let ip = ip.to_canonical();
        let is_link_local = match ip {
            IpAddr::V4(ip) => ip.is_link_local(),
            // The second is 169.254/16 behind a NAT64 gateway.
            IpAddr::V6(ip) => {
                ip.is_unicast_link_local() || matches!(ip.segments(), [0x64, 0xff9b, .., 0xa9fe, _])
            }
        };
        let is_named = |name: &String| match name.strip_prefix('*') {
            Some(suffix) if suffix.starts_with('.') => host.ends_with(suffix),
            _ => *name == host,
        };
        let is_listed =
            self.names.iter().any(is_named) || self.ranges.iter().any(|range| range.contains(&ip));
        let is_open = self.names.is_empty() && self.ranges.is_empty();
        let is_forbidden =
            is_link_local || ip.is_unspecified() || ip.is_multicast() || METADATA.contains(&ip);
        !is_forbidden && (is_open || is_listed)
    }
}

#[cfg(test)]
mod tests {
    use super::Policy;

    #[test]
    fn link_local_is_never_permitted_and_a_list_narrows_the_rest() {
        let listed = Policy::new(
            &[" *.Mesh.internal", "node.example", "10.1.0.0/16", "::1", ""].map(String::from),
        )
        .unwrap();
        for (host, ip, by_default, if_listed) in [
            ("a.mesh.internal", "192.0.2.1", true, true),
            ("NODE.example.", "192.0.2.1", true, true),
            ("evilmesh.internal", "192.0.2.1", true, false),
            ("any", "10.1.2.3", true, true),
            ("any", "127.0.0.1", true, false),
            ("any", "::1", true, true),
            ("node.example", "169.254.1.1", false, false),
            ("node.example", "::ffff:169.254.1.1", false, false),
            ("node.example", "64:ff9b::169.254.1.1", false, false),
            ("node.example", "fe80::1", false, false),
            ("node.example", "0.0.0.0", false, false),
        ] {
            let permits = |policy: &Policy| policy.permits(host, ip.parse().unwrap());
            assert_eq!(
                [permits(&Policy::default()), permits(&listed)],
                [by_default, if_listed],
                "{host} {ip}"
            );
        }
        assert!(Policy::new(&["http://host".into()]).is_err());
    }
}
