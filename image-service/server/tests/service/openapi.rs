//! The document's fields are the server's. `lab/tests/api` has schemathesis try their values.

use std::collections::BTreeSet;

use lostwax_wire::Status;
use serde_json::{Value, json};

use crate::harness::{Answer, Service};
use crate::instance::checkpoint;
use crate::node::Node;
use crate::residents::put_to_sleep;

const JSON: &str = "/content/application~1json/schema";

struct Document(Value);

impl Document {
    fn resolve<'a>(&'a self, value: &'a Value) -> &'a Value {
        match value["$ref"].as_str() {
            Some(target) => self.resolve(self.0.pointer(&target[1..]).expect(target)),
            None => value,
        }
    }

    fn operations(&self) -> impl Iterator<Item = (&str, &str, &Value)> {
        let paths = self.0["paths"].as_object().unwrap().iter();
        paths.flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().iter();
            let methods = methods.filter(|(key, _)| *key != "parameters");
            methods.map(move |(method, it)| (method.as_str(), path.as_str(), it))
        })
    }

    /// Every key, at any depth, is described. Returns how many there are.
    fn describes(&self, schema: &Value, value: &Value) -> usize {
        let schema = self.resolve(schema);
        let field = |(key, value)| {
            let parts = schema["allOf"].as_array().into_iter().flatten();
            let mut parts = parts.map(|part| self.resolve(part)).chain([schema]);
            let found = parts.find_map(|part| part["properties"].get(key));
            let found = found.unwrap_or_else(|| panic!("the document lacks the key `{key}`"));
            1 + self.describes(found, value)
        };
        for key in schema["required"].as_array().into_iter().flatten() {
            let is_there = value.get(key.as_str().unwrap()).is_some();
            assert!(is_there || value.is_null(), "the answer lacks {key}");
        }
        match value {
            Value::Object(fields) => fields.iter().map(field).sum(),
            Value::Array(items) => items
                .iter()
                .map(|it| self.describes(&schema["items"], it))
                .sum(),
            _ => 0,
        }
    }

    /// The server lists the fields that it knows as it refuses one, at any depth.
    fn lists_the_fields(&self, schema: &Value, send: &dyn Fn(Value) -> Answer) {
        let Some(fields) = self.resolve(schema)["properties"].as_object() else {
            return;
        };
        let described: BTreeSet<_> = fields.keys().cloned().collect();
        assert_eq!(known(&send(json!({"unheard_of": 1}))), described);
        for (key, schema) in fields {
            self.lists_the_fields(schema, &|inner| send(json!({key: inner})));
        }
    }
}

fn known(refusal: &Answer) -> BTreeSet<String> {
    let error = refusal.json(400)["error"].as_str().unwrap().to_owned();
    let (_, names) = error.split_once("expected").expect(&error);
    names
        .split('`')
        .skip(1)
        .step_by(2)
        .map(Into::into)
        .collect()
}

#[test]
fn requests_and_answers_have_the_fields_of_the_document_and_no_others() {
    let service = Service::with_image();
    let document = Document(service.get("/openapi.json"));
    let created = service.post("/v1/deployments", &json!({"image": "disk", "node": "a"}));
    let schema = &document.0["components"]["schemas"]["CreatedDeployment"];
    let mut keys = document.describes(schema, &created.json(201));
    let deployed = service.deploy("b");
    let mut node = Node::boot(&service, &deployed.credentials);
    node.bind();
    node.report(Status::default());
    let (resident, mut node) = put_to_sleep(&service);
    let transfer = checkpoint(&service, &resident, &mut node, "disk");

    for (method, template, operation) in document.operations() {
        let path = template.replace("/v1/deployments/{id}", &deployed.path);
        let path = path.replace("/v1/transfers/{id}", &transfer.path);
        let (method, path) = (method.to_uppercase(), path.replace("{name}", "disk"));
        if let Some(schema) = operation["requestBody"].pointer(JSON) {
            let send = |body: Value| service.send(&method, &path, body.to_string().as_bytes());
            document.lists_the_fields(schema, &send);
        }
        if let Some(parameters) = operation["parameters"].as_array() {
            let name = |it| document.resolve(it)["name"].as_str().unwrap().into();
            let refusal = service.send(&method, &format!("{path}?unheard_of=1"), b"");
            assert_eq!(known(&refusal), parameters.iter().map(name).collect());
        }
        let answer = document
            .resolve(&operation["responses"]["200"])
            .pointer(JSON);
        if let Some(schema) = answer.filter(|_| method == "GET" && path != "/openapi.json") {
            keys += document.describes(schema, &service.get(&path));
        }
    }
    assert!(keys > 150, "{keys}");
}

#[test]
fn every_answer_has_an_example_that_its_schema_describes() {
    let document = Document(Service::start().get("/openapi.json"));
    for (method, path, operation) in document.operations() {
        let answers = operation["responses"].as_object().unwrap().values();
        let contents = answers.filter_map(|it| document.resolve(it)["content"].as_object());
        for content in contents.flat_map(|it| it.values()) {
            let named = content["examples"].as_object().into_iter().flatten();
            let named = named.map(|(_, it)| &document.resolve(it)["value"]);
            let example = named.chain(content.get("example")).next();
            let example = example.unwrap_or_else(|| panic!("{method} {path} lacks an example"));
            if path != "/openapi.json" {
                document.describes(&content["schema"], example);
            }
        }
    }
}
