//! The shipped channel and module `tables`, under both of their supervisors.

mod running;
mod standalone;
mod tables;
mod vm;
mod volumes;

use std::path::Path;

use serde_json::{Value, json};

use crate::guest::Guest;
use crate::server::*;
use tables::Tables;

const QUOTA: u64 = 32 << 20;

fn modules(quota: u64) -> Value {
    json!({"Modules": {"tables": {"QuotaBytes": quota}}})
}

fn exists(process: u32) -> bool {
    Path::new(&format!("/proc/{process}")).exists()
}

fn require_the_module() {
    assert!(
        program("tables").exists(),
        "lostwax-tables is another crate's: build it, as `cargo test --workspace` does"
    );
}

impl Server {
    /// Returns its path in the service.
    fn volume_with_tables(&self, slot: usize) -> String {
        require_the_module();
        let volume = self.create(slot, modules(QUOTA), 201);
        volume["@odata.id"].as_str().unwrap().into()
    }

    fn power_on_with_tables(&self, slot: usize) -> (Guest, Tables) {
        let mut guest = self.power_on(slot);
        let tables = Tables::new(guest.channel.take().expect("it has a vsock device"));
        (guest, tables)
    }

    #[track_caller]
    fn change(&self, volume: &str, settings: Value, status: u16) -> Value {
        let body = json!({"Oem": {"Lostwax": settings}});
        self.call("PATCH", volume, body, status)
    }

    fn all_metrics(&self, slot: usize) -> Value {
        self.get(&(system(slot) + "/Oem/Lostwax/Metrics"))
    }

    /// The ids of the channel and the module, once both run.
    fn middleware(&self, slot: usize) -> [u32; 2] {
        eventually(|| ids(&self.all_metrics(slot)))
    }
}

fn ids(metrics: &Value) -> Option<[u32; 2]> {
    let id = |it: &Value| it["ProcessId"].as_u64().map(|id| id as u32);
    Some([id(&metrics["Channel"])?, id(&metrics["Modules"]["tables"])?])
}
