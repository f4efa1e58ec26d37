//! Migrations, and that at most one of their two nodes is ever told to run the instance.

use std::net::Ipv4Addr;
use std::{fs, thread};

use lostwax_wire::Verdict::{Aborted, Committed, Open};
use lostwax_wire::{Brief, Reply, Request, Role, Selector, Stage, State, Step, TransferId};
use serde_json::{Value, json};

use crate::harness::{Deployed, Service, command, wait_for};
use crate::node::Node;
use crate::residents::{at, put_to_sleep};
use crate::transfer::{Transfer, other_disk};

struct End {
    deployed: Deployed,
    node: Node,
}

impl End {
    fn resident(service: &Service) -> Self {
        let (deployed, node) = put_to_sleep(service);
        Self { deployed, node }
    }

    fn state(&self, service: &Service) -> Value {
        service.get(&self.deployed.path)["state"].clone()
    }

    fn reboot(&mut self, service: &Service) -> Brief {
        self.node = Node::boot(service, &self.deployed.credentials);
        match self.node.call(Request::Describe) {
            Reply::ResidentBrief(brief) => brief,
            other => panic!("{other:?}"),
        }
    }

    fn request(&self) -> Value {
        let id = self.deployed.credentials.deployment.to_string();
        json!({"kind": "migration", "source": id, "node": "there"})
    }
}

/// Begins a migration, whose destination listens.
fn begin_with(service: &Service, request: &Value) -> (Transfer, End) {
    let transfer = Transfer::create(service, request);
    let (deployed, mut node, errand) = transfer.boot(service, "destination");
    assert_eq!(errand.role, Role::Arrive);
    assert_eq!(node.verdict(transfer.progress(Step::Connecting, 0)), Open);
    (transfer, End { deployed, node })
}

fn begin(service: &Service) -> (Transfer, End, End) {
    let source = End::resident(service);
    let (transfer, destination) = begin_with(service, &source.request());
    (transfer, source, destination)
}

#[test]
fn an_instance_moves_twice_and_needs_its_image_no_more() {
    let service = Service::with_image();
    let mut source = End::resident(&service);
    let mut request = source.request();
    (request["downtime_ms"], request["ignore_devices"]) = (json!(50), json!(["vga"]));
    let transfer = Transfer::create(&service, &request);
    assert_eq!(transfer.created["state"], "waiting");
    let (deployed, node, arrive) = transfer.boot(&service, "destination");
    let mut heir = End { deployed, node };
    // It is not sent before the destination listens.
    source.node.report(at(Stage::Resident));

    heir.node.verdict(transfer.progress(Step::Connecting, 0));
    let depart = source.node.errand();
    assert_eq!(depart.role, Role::Depart(Ipv4Addr::LOCALHOST));
    assert_eq!((depart.transfer, &depart.key), (transfer.id, &arrive.key));
    assert_eq!(
        (depart.downtime_ms, depart.ignore),
        (50, vec![Selector::Vga])
    );

    assert_eq!(heir.node.verdict(transfer.hand_over()), Committed);
    assert_eq!(heir.node.verdict(transfer.hand_over()), Committed);
    assert_eq!(source.node.verdict(transfer.abort()), Committed);
    assert_eq!(transfer.cancel(&service)["state"], "committed");
    assert_eq!(source.reboot(&service).state, State::Revoked);
    service.send("DELETE", "/v1/images/disk", b"");
    service.send("GET", "/v1/images/disk", b"").json(404);

    heir.node.sleep();
    let shown = service.get(&heir.deployed.path);
    assert_eq!(
        (&shown["epoch"], &shown["image"]),
        (&json!(1), &json!("disk"))
    );
    assert_eq!(shown["transfer"], transfer.created["id"]);
    let brief = heir.reboot(&service);
    assert_eq!(
        (brief.state, brief.bound),
        (State::Complete, Some(other_disk()))
    );

    let (second, mut third) = begin_with(&service, &heir.request());
    assert_eq!(heir.node.errand().transfer, second.id);
    assert_eq!(third.node.verdict(second.hand_over()), Committed);
    assert_eq!(service.get(&third.deployed.path)["epoch"], 2);
    let id = heir.deployed.credentials.deployment;
    let listed = service.get(&format!("/v1/transfers?deployment={id}"));
    assert_eq!(listed["transfers"].as_array().unwrap().len(), 2);
    for arguments in [&["verify"][..], &["backup", "saved"], &["gc"]] {
        let done = command(service.folder.path()).args(arguments).output();
        assert!(done.as_ref().unwrap().status.success(), "{done:?}");
    }
}

#[test]
fn progress_costs_no_write_shows_on_another_replica_and_its_last_figures_stay() {
    let service = Service::with_image();
    let (other, (transfer, mut source, mut heir)) = (service.replica(), begin(&service));
    let record = service.store().join(format!("transfers/{}", transfer.id));
    let before = fs::read(&record).unwrap();
    source.node.verdict(transfer.progress(Step::Memory, 3));
    heir.node.verdict(transfer.progress(Step::Connecting, 0));
    let shows = |it: &Value| it["progress"]["rounds"] == 3;
    let shown = wait_for("progress", || Some(other.get(&transfer.path)).filter(shows));
    assert!(shown["state"] == "running" && shown["seconds_since_heard"].is_number());
    assert_eq!(fs::read(&record).unwrap(), before);

    heir.node.verdict(transfer.hand_over());
    source.node.verdict(transfer.progress(Step::Resumed, 9));
    assert_eq!(service.get(&transfer.path)["progress"]["step"], "memory");
    let last = transfer.progress(Step::Resumed, 4);
    assert_eq!(heir.node.verdict(last), Committed);
    let progress = &service.restart("KILL").get(&transfer.path)["progress"];
    assert!(progress["step"] == "resumed" && progress["rounds"] == 4);
}

#[test]
fn of_a_hand_over_and_an_abort_at_two_replicas_one_wins() {
    let service = Service::with_image();
    let other = service.replica();
    for _ in 0..8 {
        let (transfer, mut source, mut heir) = begin(&service);
        source.node = Node::boot(&other, &source.deployed.credentials);
        source.node.verdict(transfer.progress(Step::Paused, 1));
        let (taken, kept) = thread::scope(|scope| {
            let taken = scope.spawn(|| heir.node.verdict(transfer.hand_over()));
            let kept = source.node.verdict(transfer.abort());
            (taken.join().unwrap(), kept)
        });
        let states = [source.state(&service), heir.state(&other)];
        match (taken, kept) {
            (Committed, Committed) => assert_eq!(states, ["revoked", "complete"]),
            (Aborted, Aborted) => assert_eq!(states, ["complete", "revoked"]),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_hand_over_holds_if_its_replica_died_right_after_the_deciding_write() {
    let service = Service::with_image();
    let (transfer, mut source, mut heir) = begin(&service);
    let records = [&source, &heir].map(|end| {
        let id = end.deployed.credentials.deployment;
        let path = service.store().join(format!("deployments/{id}"));
        (fs::read(&path).unwrap(), path)
    });
    heir.node.verdict(transfer.hand_over());
    let rewind = |service: Service| {
        let folder = service.stop("KILL");
        for (bytes, path) in &records {
            fs::write(path, bytes).unwrap();
        }
        Service::start_in(folder)
    };

    let service = rewind(service);
    assert_eq!(source.reboot(&service).state, State::Revoked);
    assert_eq!(heir.reboot(&service).state, State::Complete);

    let service = rewind(service);
    assert_eq!(
        service.send("DELETE", &source.deployed.path, b"").status,
        204
    );
    assert_eq!(service.send("DELETE", &transfer.path, b"").status, 204);
    heir.node.service = service.wire;
    assert_eq!(heir.node.verdict(transfer.hand_over()), Committed);

    // As after a backup was restored: the outcome is gone, and neither may run.
    let service = rewind(service);
    source.node = Node::boot(&service, &source.deployed.credentials);
    source.node.is_refused(transfer.abort(), "not known which");
    source.node.is_refused(Request::Describe, "not known which");
    service.act(&source.deployed, "revoke").json(200);
    assert_eq!(source.reboot(&service).state, State::Revoked);
}

#[test]
fn a_damaged_record_lets_neither_node_run_holds_up_nothing_else_and_can_be_deleted() {
    let service = Service::with_image();
    let (sound, ..) = begin(&service);
    let (transfer, mut source, mut heir) = begin(&service);
    let key = format!("transfers/{}", transfer.id);
    fs::write(service.store().join(&key), "rot").unwrap();
    let verify = || command(service.folder.path()).arg("verify").output();
    let found = verify().unwrap();
    assert!(!found.status.success() && String::from_utf8_lossy(&found.stdout).contains(&key));

    let listed = service.get("/v1/transfers")["transfers"].clone();
    assert!(listed[0]["id"] == sound.created["id"] && listed[1].is_null());
    let removed = service.send("DELETE", "/v1/checkpoints/any", b"");
    removed.refuses(404, "no checkpoint");
    for status in [204, 404] {
        heir.node
            .is_refused(transfer.hand_over(), "not known which");
        source.node.is_refused(transfer.abort(), "not known which");
        assert_eq!(service.send("DELETE", &transfer.path, b"").status, status);
    }
    assert!(verify().unwrap().status.success());

    fs::write(service.store().join(&key), "rot").unwrap();
    for end in [&mut source, &mut heir] {
        end.node = Node::boot(&service, &end.deployed.credentials);
        end.node.is_refused(Request::Describe, "not known which");
        service.act(&end.deployed, "revoke").json(200);
        assert_eq!(service.send("DELETE", &end.deployed.path, b"").status, 204);
    }
}

#[test]
fn whatever_ends_one_of_its_deployments_aborts_it_first() {
    type Ending = fn(&Service, &mut End, &mut End);
    let endings: [(Ending, &str); 7] = [
        (|on, it, _| drop(on.act(&it.deployed, "revoke")), "revoked"),
        (
            |on, it, _| drop(on.act(&it.deployed, "release")),
            "released",
        ),
        (
            |on, it, _| drop(on.send("DELETE", &it.deployed.path, b"")),
            "revoked",
        ),
        (
            |on, it, _| assert_eq!(it.reboot(on).state, State::Complete),
            "restarted",
        ),
        (|on, _, it| drop(on.act(&it.deployed, "revoke")), "revoked"),
        (
            |on, _, it| assert_eq!(it.reboot(on).state, State::Revoked),
            "restarted",
        ),
        (
            |_, _, it| {
                it.node.tell(Request::Fail {
                    cause: "a panic".into(),
                })
            },
            "a panic",
        ),
    ];
    let service = Service::with_image();
    for (end, cause) in endings {
        let (transfer, mut source, mut heir) = begin(&service);
        end(&service, &mut source, &mut heir);
        assert_eq!(heir.node.verdict(transfer.hand_over()), Aborted, "{cause}");
        assert_eq!(heir.state(&service), "revoked");
        transfer.fails(&service, cause);
    }
}

#[test]
fn a_source_hears_of_a_cancellation_also_when_all_else_of_it_is_deleted() {
    let service = Service::with_image();
    let (transfer, mut source, heir) = begin(&service);
    let delete = |path: &str| service.send("DELETE", path, b"");
    delete(&transfer.path).refuses(409, "still open");
    let again = service.post("/v1/transfers", &source.request());
    again.refuses(409, "still open");
    assert_eq!(transfer.cancel(&service)["state"], "cancelled");
    assert_eq!(
        [&heir.deployed.path, &transfer.path].map(|it| delete(it).status),
        [204; 2]
    );

    let (next, _) = begin_with(&service, &source.request());
    assert_eq!(source.node.verdict(transfer.abort()), Aborted);
    assert_eq!(service.get(&next.path)["state"], "running");
}

#[test]
fn only_the_destination_takes_the_instance_and_never_in_a_dry_run() {
    let service = Service::with_image();
    let (transfer, mut source, mut heir) = begin(&service);
    let fit = |it: &Transfer| Request::Fit { transfer: it.id };
    let mut stranger = End::resident(&service);
    for request in [transfer.hand_over(), fit(&transfer)] {
        source.node.is_refused(request, "no such part");
    }
    stranger.node.is_refused(transfer.abort(), "no such part");
    heir.node.is_refused(fit(&transfer), "no dry run");
    let (unknown, cause) = (TransferId([7; 16]), String::new());
    source.node.is_refused(
        Request::Abort {
            transfer: unknown,
            cause,
        },
        "no such part",
    );
    assert_eq!(service.get(&transfer.path)["state"], "running");

    let mut request = stranger.request();
    request["dry_run"] = json!(true);
    let (trial, mut heir) = begin_with(&service, &request);
    assert_eq!(heir.node.verdict(fit(&trial)), Aborted);
    assert_eq!(service.get(&trial.path)["state"], "fit");
    let (trial, mut heir) = begin_with(&service, &request);
    assert_eq!(heir.node.verdict(trial.hand_over()), Aborted);
    assert_eq!(stranger.state(&service), "complete");
}

#[test]
fn a_request_that_cannot_be_is_refused_with_its_cause_and_leaves_nothing() {
    let service = Service::with_image();
    let source = End::resident(&service);
    let of = |policy| {
        let deployed = service.deploy_with(&json!({"policy": policy}));
        json!(deployed.credentials.deployment.to_string())
    };
    for (field, value, status, words) in [
        ("source", of("vanish"), 409, "policy vanish"),
        ("source", of("resident"), 409, "not complete"),
        ("source", json!("0".repeat(32)), 404, "no deployment"),
        ("source", json!("here"), 400, "32 hexadecimal"),
        ("node", json!(""), 400, "node must be"),
        ("downtime_ms", json!(0), 400, "from 1 to"),
        ("ignore_devices", json!(["sound"]), 400, "00:1f.2"),
        ("ignore_devices", json!(vec!["usb"; 17]), 400, "at most 16"),
        ("name", json!("a"), 400, "unknown field"),
    ] {
        let mut request = source.request();
        request[field] = value;
        service
            .post("/v1/transfers", &request)
            .refuses(status, words);
    }
    assert_eq!(service.get("/v1/transfers"), json!({"transfers": []}));
    let made = service.get("/v1/deployments?node=there");
    assert_eq!(made, json!({"deployments": []}));
}
