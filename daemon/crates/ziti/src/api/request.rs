//! From an operation and its arguments to an HTTP request. No I/O.

use hyper::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use crate::catalog::table::{Api, Op, Place, TABLE};
use crate::protocol::{Cause, Failure};
use crate::signin::controller::MANAGEMENT;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub(crate) enum Body {
    None,
    Json(Value),
    Text(String),
}

#[derive(Clone)]
pub(crate) struct ApiRequest {
    pub op: &'static Op,
    pub method: Method,
    pub path: String,
    pub query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
}

impl ApiRequest {
    /// The names in `args` have been turned into ids.
    pub fn new(op: &'static Op, args: &Map<String, Value>) -> Result<Self, Failure> {
        let base = if op.kind.api == Api::Fabric { "/fabric/v1" } else { MANAGEMENT };
        let method = op.method.parse().unwrap_or_default();
        let takes_fields = op.args.iter().flat_map(|arg| &arg.places).any(|place| matches!(place, Place::Field(_)));
        let body = if takes_fields { Body::Json(json!({})) } else { Body::None };
        let mut request = Self { op, method, path: base.into(), query: vec![], headers: vec![], body };
        for segment in op.path.split('/').skip(1) {
            request.path.push('/');
            match segment.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => {
                    request.path += &path_segment(args.get(name).and_then(Value::as_str).unwrap_or_default())?
                }
                None => request.path += segment,
            }
        }
        request.query.extend(args.get("filter").and_then(Value::as_str).map(|filter| ("filter", filter.to_owned())));
        for (arg, value) in op.args.iter().filter_map(|arg| Some((arg, args.get(arg.name)?))) {
            arg.places.iter().for_each(|place| request.put(*place, value));
        }
        if let Body::Json(Value::Object(body)) = &mut request.body {
            reshape(op.name, body);
        }
        Ok(request)
    }

    /// A read that we make for our own purposes.
    pub fn of(operation: &str, args: Value) -> Result<Self, Failure> {
        let unknown = || Cause::BadArguments.because(format!("no operation is called {operation}"));
        Self::new(TABLE.op(operation).ok_or_else(unknown)?, args.as_object().unwrap_or(&Map::new()))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    fn put(&mut self, place: Place, value: &Value) {
        let text = || value.as_str().unwrap_or_default().to_owned();
        match (place, &mut self.body) {
            (Place::Query(name), _) => self.query.push((name, text())),
            (Place::Header(name), _) => self.headers.push((name, text())),
            (Place::WholeBody, body) if value.is_string() => *body = Body::Text(text()),
            (Place::WholeBody, body) => *body = Body::Json(value.clone()),
            (Place::Field(path), Body::Json(body)) => {
                *path.split('.').fold(body, |at, key| &mut at[key]) = value.clone()
            }
            (Place::Field(_), _) => {}
        }
    }
}

/// No escape keeps `.` and `..` from being read as steps, and a proxy may undo an escaped slash.
fn path_segment(id: &str) -> Result<String, Failure> {
    if matches!(id, "" | "." | "..") || id.contains(['/', '\\']) {
        return Err(Cause::NotFound.because(format!("nothing has the id {id:.80?}")));
    }
    Ok(utf8_percent_encode(id, ESCAPED_IN_PATH).to_string())
}

/// The few bodies that are not their arguments laid out.
fn reshape(operation: &str, body: &mut Map<String, Value>) {
    match operation {
        "createIdentity" => {
            let username = body.shift_remove("enrollmentUsername").or_else(|| body.get("name").cloned());
            let ca = body.shift_remove("enrollmentCa");
            if let Some(enrollment) = body.get_mut("enrollment") {
                *enrollment = match enrollment.as_str() {
                    Some("updb") => json!({ "updb": username }),
                    Some("ottca") => json!({ "ottca": ca }),
                    _ => json!({ "ott": true }),
                };
            }
        }
        "updateIdentityTracing" if body.get("enabled") == Some(&true.into()) => {
            body.entry("duration").or_insert("10m".into());
        }
        _ => {}
    }
}
