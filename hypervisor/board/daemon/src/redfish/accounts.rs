//! The AccountService. Accounts are the configuration's, so it only shows them.

use serde_json::{Value, json};

use super::auth::{Account, SHORTEST_PASSWORD};
use super::root::{collection, link};
use super::{Call, Fault, Outcome};
use crate::config::Role;

pub const SERVICE: &str = "/redfish/v1/AccountService";
const ACCOUNTS: &str = "/redfish/v1/AccountService/Accounts";
const ROLES: &str = "/redfish/v1/AccountService/Roles";

/// `path` is what follows the service's.
pub fn document(call: &Call, path: &[String]) -> Outcome<Value> {
    let secrets = call.service.secrets();
    let mut accounts = secrets.accounts.iter().filter(|it| call.may_see(it));
    let found = match Vec::from_iter(path.iter().map(String::as_str))[..] {
        [] => Some(service()),
        ["Accounts"] => Some(collection(
            ACCOUNTS,
            "ManagerAccount",
            accounts.map(|it| &it.name),
        )),
        ["Accounts", name] => accounts.find(|it| it.name == name).map(account),
        ["Roles"] => Some(collection(
            ROLES,
            "Role",
            Role::ALL.map(|it| format!("{it:?}")),
        )),
        ["Roles", name] => name.parse().ok().map(role),
        _ => None,
    };
    found.ok_or_else(|| Fault::missing(&format!("{SERVICE}/{}", path.join("/"))))
}

fn service() -> Value {
    json!({
        "@odata.id": SERVICE,
        "@odata.type": "#AccountService.v1_1_0.AccountService",
        "Id": "AccountService",
        "Name": "Accounts",
        "MinPasswordLength": SHORTEST_PASSWORD,
        "Accounts": link(ACCOUNTS),
        "Roles": link(ROLES),
    })
}

fn account(Account { name, role, .. }: &Account) -> Value {
    json!({
        "@odata.id": format!("{ACCOUNTS}/{name}"),
        "@odata.type": "#ManagerAccount.v1_1_0.ManagerAccount",
        "Id": name,
        "Name": name,
        "UserName": name,
        "Password": null,
        "Enabled": true,
        "RoleId": format!("{role:?}"),
        "Links": {"Role": link(format_args!("{ROLES}/{role:?}"))},
    })
}

fn role(role: Role) -> Value {
    let privileges = [
        (Role::ReadOnly, "Login"),
        (Role::ReadOnly, "ConfigureSelf"),
        (Role::Operator, "ConfigureComponents"),
        (Role::Administrator, "ConfigureManager"),
        (Role::Administrator, "ConfigureUsers"),
    ];
    let own = privileges.iter().filter(|it| it.0 <= role).map(|it| it.1);
    let name = format!("{role:?}");
    json!({
        "@odata.id": format!("{ROLES}/{name}"),
        "@odata.type": "#Role.v1_2_0.Role",
        "Id": name,
        "Name": name,
        "RoleId": name,
        "IsPredefined": true,
        "AssignedPrivileges": Vec::from_iter(own),
    })
}
