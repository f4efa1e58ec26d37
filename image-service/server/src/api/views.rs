//! `/v1/deployments/{id}/view`.

use axum::Json;
use axum::extract::Query;
use lostwax_store::Size;
use serde::Deserialize;
use serde_json::{Value, json};

use super::deployments::Named;
use super::{ApiError, blocking};

const MAX_VIEW_READ_BYTES: u64 = 64 << 20;

pub async fn show(Named(member): Named) -> Result<Json<Value>, ApiError> {
    let view = blocking(move || Ok(member.view()?)).await?;
    let disk_bytes = view.binding().disk.bytes;
    let shown = json!({"disk_bytes": disk_bytes, "ranges": view.extents()});
    Ok(Json(shown))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    offset: u64,
    length: u64,
}

pub async fn read(Named(member): Named, Query(span): Query<Span>) -> Result<Vec<u8>, ApiError> {
    if span.length > MAX_VIEW_READ_BYTES {
        let limit = Size(MAX_VIEW_READ_BYTES);
        let rule = format!("length may be at most {limit}; read in parts");
        return Err(ApiError::bad_request(rule));
    }
    blocking(move || {
        let view = member.view()?;
        let disk_bytes = view.binding().disk.bytes;
        if span.offset.saturating_add(span.length) > disk_bytes {
            let rule = format!("the range ends past the disk's {}", Size(disk_bytes));
            return Err(ApiError::bad_request(rule));
        }
        let mut bytes = vec![0; span.length as usize];
        view.read_at(span.offset, &mut bytes)?;
        Ok(bytes)
    })
    .await
}
