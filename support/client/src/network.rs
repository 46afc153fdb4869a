//! The addresses by which a machine is known when it boots from the network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// A MAC address. It is shown as `52:54:00:00:00:05`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac([u8; 6]);

/// A range of IP addresses, or a single one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Network(IpNet);

impl FromStr for Mac {
    type Err = String;

    /// Takes six groups with colons or hyphens, three with dots as Cisco's, or twelve digits.
    fn from_str(text: &str) -> Result<Self, String> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.']).collect();
        let width = 12 / groups.len();
        let mut digits = String::new();
        for group in &groups {
            // macOS leaves out the first zero of a pair.
            if groups.len() == 6 && group.len() == 1 {
                digits.push('0');
            } else if group.len() != width {
                digits.push('?');
            }
            digits += group;
        }
        let mut bytes = [0; 6];
        match hex::decode_to_slice(digits, &mut bytes) {
            Ok(()) if groups.len() <= 6 => Ok(Self(bytes)),
            _ => Err(format!(
                "{text:?} is not a MAC address, such as 52:54:00:00:00:05"
            )),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl Network {
    /// A listener on `[::]` sees an IPv4 client as `::ffff:192.0.2.1`.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let single = |_| text.trim().parse::<IpAddr>().map(IpNet::from);
        match text.trim().parse::<IpNet>().or_else(single) {
            Ok(network) => Ok(Self(network.trunc())),
            Err(_) => Err(format!(
                "{text:?} is not a network or an address, such as 192.0.2.0/24"
            )),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl TryFrom<String> for Mac {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Mac> for String {
    fn from(value: Mac) -> Self {
        value.to_string()
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Network> for String {
    fn from(value: Network) -> Self {
        value.to_string()
    }
}
