//! The few D-Bus calls that we make. None of them changes anything or starts a service.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use zbus::{Connection, Message, OwnedObjectPath, OwnedVariant, Variant};

pub const SOCKET_FOLDER: &str = "/run/dbus";
const SYSTEMD: &str = "org.freedesktop.systemd1";
const ROOT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
/// The system bus lets a connection have 128 calls pending.
static PENDING: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(64);

pub struct Bus {
    connection: tokio::sync::Mutex<Option<Connection>>,
    timeout: Duration,
}

pub struct Listed {
    pub name: String,
    pub load_state: String,
    pub active_state: String,
    pub sub_state: String,
}

impl Bus {
    pub fn new(timeout: Duration) -> Self {
        Self { connection: None.into(), timeout }
    }

    async fn connection(&self) -> zbus::Result<Connection> {
        let mut slot = self.connection.lock().await;
        if let Some(open) = slot.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(open.clone());
        }
        let address = format!("unix:path={SOCKET_FOLDER}/system_bus_socket");
        Ok(slot.insert(zbus::connection::Builder::address(address.as_str()).build().await?).clone())
    }

    pub async fn call(
        &self,
        [service, path, interface, method]: [&str; 4],
        body: &(impl serde::Serialize + zbus::DynamicType + Sync),
    ) -> Result<Message, String> {
        let call = async {
            let _turn = PENDING.acquire().await;
            let bus = self.connection().await.map_err(|error| format!("the system bus is unreachable: {error}"))?;
            let reply = bus.call_method(Some(service), path, Some(interface), method, body).await;
            reply.map_err(|error| format!("{service}: {error}"))
        };
        let late = || Err(format!("{service} did not answer in {} s", self.timeout.as_secs()));
        tokio::time::timeout(self.timeout, call).await.unwrap_or_else(|_| late())
    }

    async fn systemd(
        &self,
        [path, interface, method]: [&str; 3],
        body: &(impl serde::Serialize + zbus::DynamicType + Sync),
    ) -> Result<Message, String> {
        self.call([SYSTEMD, path, interface, method], body).await
    }

    pub async fn list_units(&self) -> Result<Vec<Listed>, String> {
        type Row = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);
        let method = [ROOT, MANAGER, "ListUnits"];
        let rows: Vec<Row> = decode(&self.systemd(method, &()).await?)?;
        let listed = |(name, _, load_state, active_state, sub_state, ..): Row| Listed {
            name,
            load_state,
            active_state,
            sub_state,
        };
        Ok(rows.into_iter().map(listed).collect())
    }

    /// The names of the installed timers, less templates.
    pub async fn timer_files(&self) -> Result<Vec<String>, String> {
        let filter = (Vec::<&str>::new(), vec!["*.timer"]);
        let rows: Vec<(String, String)> =
            decode(&self.systemd([ROOT, MANAGER, "ListUnitFilesByPatterns"], &filter).await?)?;
        let names = rows
            .iter()
            .filter(|(_, state)| !state.starts_with("masked"))
            .filter_map(|(path, _)| path.rsplit('/').next());
        Ok(names.filter(|name| !name.contains("@.")).map(str::to_owned).collect())
    }

    pub async fn unit(&self, name: &str) -> Result<Properties, String> {
        Ok(Properties(decode(&self.systemd([&unit_path(name), PROPERTIES, "GetAll"], &("",)).await?)?))
    }

    /// One property, which costs systemd far less than all of them. `kind` is such as `Unit` or `Service`.
    pub async fn unit_property(&self, name: &str, kind: &str, key: &str) -> Result<Properties, String> {
        let interface = format!("{SYSTEMD}.{kind}");
        let value = decode(&self.systemd([&unit_path(name), PROPERTIES, "Get"], &(interface, key)).await?)?;
        Ok(Properties(HashMap::from([(key.to_owned(), value)])))
    }
}

/// As sd_booted(3) tells.
pub fn runs_systemd() -> bool {
    std::path::Path::new("/run/systemd/system").exists()
}

pub fn decode<T: serde::de::DeserializeOwned + zbus::Type>(reply: &Message) -> Result<T, String> {
    reply.body().deserialize().map_err(|error| format!("unexpected D-Bus reply: {error}"))
}

fn unit_path(name: &str) -> String {
    let mut path = format!("{ROOT}/unit/");
    for (position, byte) in name.bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && position > 0) {
            path.push(byte.into());
        } else {
            let _ = write!(path, "_{byte:02x}");
        }
    }
    path
}

/// An object's properties. One that is absent, empty, zero or infinite reads as `None`.
pub struct Properties(pub HashMap<String, OwnedVariant>);

impl Properties {
    fn get(&self, key: &str) -> Option<&Variant<'static>> {
        self.0.get(key).map(|value| &**value)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).and_then(text).map(str::to_owned)
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.get(key).and_then(number)
    }

    pub fn time(&self, key: &str) -> Option<Timestamp> {
        self.get(key).and_then(time)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key) == Some(&Variant::Bool(true))
    }

    /// The items of an array, or the fields of a structure.
    pub fn parts(&self, key: &str) -> &[Variant<'static>] {
        self.get(key).map(parts).unwrap_or_default()
    }

    pub fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.parts(key).iter().filter_map(text)
    }

    pub fn rows(&self, key: &str) -> impl Iterator<Item = &[Variant<'static>]> {
        self.parts(key).iter().map(parts)
    }
}

pub fn text<'a>(value: &'a Variant) -> Option<&'a str> {
    match value {
        Variant::Str(text) if !text.is_empty() => Some(text.as_str()),
        _ => None,
    }
}

pub fn number(value: &Variant) -> Option<u64> {
    let number = match value {
        Variant::U64(number) => *number,
        Variant::U32(number) => (*number).into(),
        Variant::I64(number) => (*number).try_into().ok()?,
        Variant::I32(number) => (*number).try_into().ok()?,
        Variant::F64(number) => *number as u64,
        _ => 0,
    };
    (number != 0 && number != u64::MAX).then_some(number)
}

pub fn time(microseconds: &Variant) -> Option<Timestamp> {
    Timestamp::from_millisecond((number(microseconds)? / 1000).try_into().ok()?).ok()
}

pub fn parts<'a, 'v>(value: &'a Variant<'v>) -> &'a [Variant<'v>] {
    match value {
        Variant::Array(array) => array.inner(),
        Variant::Structure(structure) => structure.fields(),
        _ => &[],
    }
}
