//! `/v1/checks`, and a check's report as the API shows it.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use lostwax_wire::Finding;
use serde::{Deserialize, Serialize};

use super::body::{Incoming, MAX_JSON_BYTES};
use super::deployments::{Created, check_label};
use super::{Api, ApiError, blocking};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Create {
    node: String,
    creator: Option<String>,
}

pub async fn create(
    State(api): State<Api>,
    body: Incoming,
) -> Result<(StatusCode, Json<Created>), ApiError> {
    let Create { node, creator } = body.json(MAX_JSON_BYTES).await?;
    check_label("node", Some(&node))?;
    check_label("creator", creator.as_deref())?;
    let member = blocking(move || Ok(api.fleet.create_check(node, creator)?)).await?;
    Ok(Created::answer(&member))
}

#[derive(Serialize)]
pub struct CheckJson {
    supported: bool,
    reasons: Vec<String>,
    parts: Vec<PartJson>,
}

#[derive(Serialize)]
struct PartJson {
    kind: String,
    name: String,
    supported: bool,
    reason: Option<String>,
}

impl CheckJson {
    pub fn new(findings: &[Finding]) -> Self {
        let fatal = findings.iter().filter(|finding| finding.is_fatal());
        let reasons: Vec<_> = fatal.filter_map(|it| it.problem.clone()).collect();
        let part = |finding: &Finding| PartJson {
            kind: finding.kind.clone(),
            name: finding.name.clone(),
            supported: finding.problem.is_none(),
            reason: finding.problem.clone(),
        };
        Self {
            supported: reasons.is_empty(),
            reasons,
            parts: findings.iter().map(part).collect(),
        }
    }
}
