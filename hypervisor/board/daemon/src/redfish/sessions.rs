//! Login sessions. They end with the daemon, and clients then log in again.

use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::auth::Account;
use super::body::Fields;
use super::root::{collection, link};
use super::{Call, Fault, Outcome, done, represent, set};
use crate::files::random_id;

pub const SERVICE: &str = "/redfish/v1/SessionService";
pub const ALL: &str = "/redfish/v1/SessionService/Sessions";

const TIMEOUT: Duration = Duration::from_secs(1800);
/// Beyond this, an account loses the session that it has not used for longest.
const MAX_PER_ACCOUNT: usize = 256;

struct Session {
    id: String,
    token: blake3::Hash,
    account: Account,
    used: Instant,
}

impl Session {
    fn document(&self) -> Value {
        json!({
            "@odata.id": format!("{ALL}/{}", self.id),
            "@odata.type": "#Session.v1_1_0.Session",
            "Id": self.id,
            "Name": "Session",
            "UserName": self.account.name,
            "Password": null,
        })
    }
}

#[derive(Default)]
pub struct Sessions(Mutex<Vec<Session>>);

impl Sessions {
    fn live(&self) -> MutexGuard<'_, Vec<Session>> {
        let mut all = self.0.lock();
        all.retain(|it| it.used.elapsed() < TIMEOUT);
        all
    }

    pub fn account(&self, token: &str) -> Option<Account> {
        let (mut all, token) = (self.live(), blake3::hash(token.as_bytes()));
        let session = all.iter_mut().find(|it| it.token == token)?;
        session.used = Instant::now();
        Some(session.account.clone())
    }
}

pub fn service() -> Value {
    json!({
        "@odata.id": SERVICE,
        "@odata.type": "#SessionService.v1_1_0.SessionService",
        "Id": "SessionService",
        "Name": "Sessions",
        "ServiceEnabled": true,
        "SessionTimeout": TIMEOUT.as_secs(),
        "Sessions": link(ALL),
    })
}

pub fn list(call: &Call) -> Value {
    let all = call.service.sessions.live();
    let visible = all.iter().filter(|it| call.may_see(&it.account));
    collection(ALL, "Session", visible.map(|it| &it.id))
}

fn find(call: &Call, all: &[Session], id: &str) -> Outcome<usize> {
    match all.iter().position(|it| it.id == id) {
        Some(at) if call.may_see(&all[at].account) => Ok(at),
        Some(_) => Err(Fault::forbidden()),
        None => Err(Fault::missing(&format!("{ALL}/{id}"))),
    }
}

pub fn document(call: &Call, id: &str) -> Outcome<Value> {
    let all = call.service.sessions.live();
    Ok(all[find(call, &all, id)?].document())
}

pub fn delete(call: &Call, id: &str) -> Outcome {
    let mut all = call.service.sessions.live();
    let at = find(call, &all, id)?;
    all.remove(at);
    Ok(done())
}

pub fn create(call: &Call) -> Outcome {
    let mut fields = Fields::of(&call.body);
    let (name, password): (String, String) =
        (fields.require("/UserName")?, fields.require("/Password")?);
    let account = call.service.secrets().log_in(&name, &password);
    let token = random_id() + &random_id();
    let session = Session {
        id: random_id(),
        token: blake3::hash(token.as_bytes()),
        account: account.ok_or_else(Fault::stranger)?,
        used: Instant::now(),
    };
    let mut response = represent(StatusCode::CREATED, session.document());
    set(response.headers_mut(), "x-auth-token", &token);
    let mut all = call.service.sessions.live();
    let own = || (0..all.len()).filter(|&at| all[at].account.name == name);
    if let Some(oldest) = own()
        .min_by_key(|&at| all[at].used)
        .filter(|_| own().count() >= MAX_PER_ACCOUNT)
    {
        all.remove(oldest);
    }
    all.push(session);
    Ok(response)
}
