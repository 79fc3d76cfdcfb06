//! Berth's own parsers on random input. `SEED` and `CASES` make a longer hunt; keep what it finds as a test.

use std::sync::Arc;

use berth_manifest::{FieldPath, Image, Object, Quantity, Redactor, Source, ValueExt, read_edited_objects, yaml};
use berth_refs::cloud::{Mappings, Resolver};
use berth_refs::{Evaluator, Found, Name, References, Sight, Target, World};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::seed;

/// Calls `check` with texts that are made of `pieces`, which are split at `¦`.
fn for_texts(pieces: &str, check: impl Fn(&str) + std::panic::RefUnwindSafe) {
    let (pieces, mut random): (Vec<_>, _) = (pieces.split('¦').collect(), Rng::with_seed(seed()));
    for _ in 0..std::env::var("CASES").map_or(1500, |cases| cases.parse().unwrap()) {
        let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert!(std::panic::catch_unwind(|| check(&text)).is_ok(), "with {text:?}");
    }
}

const YAML: &str = "a¦b: ¦- ¦\n¦\r\n¦\r¦  ¦\t¦---¦--- # c\n¦...¦{¦}¦[¦]¦,¦&x ¦*x¦<<: ¦? ¦|¦>-¦'¦\"¦\\¦#¦!!int ¦!!binary ¦%YAML 1.1\n¦é¦\u{feff}¦\u{85}¦\0¦0x¦1e999¦.nan¦~¦kind: List\nitems: ";

#[test]
fn any_text_loads_or_has_its_place_and_what_loads_is_written_back_the_same() {
    for_texts(YAML, |text| {
        for document in yaml::load_all(&Source::new("a.yaml", text)) {
            match document {
                Err(problems) => assert!(problems.iter().all(|problem| problem.place.is_some())),
                Ok((value, origin)) => {
                    origin.place(&FieldPath::of(&["b"]).index(0));
                    let written = yaml::to_string(&json!({"key": value, text: text})).unwrap();
                    assert_eq!(
                        yaml::load_one(&Source::new("b.yaml", written)).unwrap().0,
                        json!({"key": value, text: text})
                    );
                }
            }
        }
    });
}

#[test]
fn a_quantity_and_an_image_read_back_as_they_are_shown() {
    for_texts("0¦1¦9¦99999999999¦.¦e¦E¦-¦+¦m¦n¦k¦Ki¦Ei¦é", |text| {
        if let Some(quantity) = Quantity::parse(text) {
            assert_eq!(Quantity::parse(&quantity.to_string()), Some(quantity));
            assert!((quantity * i64::MAX + quantity).as_float().is_finite() && quantity.holds(quantity) >= 0);
        }
    });
    for_texts("a¦B¦.¦/¦:¦@¦5000¦sha256:00¦localhost¦-¦é¦ ", |text| {
        if let Some(image) = Image::parse(text) {
            assert_eq!(image.to_string(), text);
            assert!(image.name.ends_with(image.split_registry().1));
        }
    });
}

/// Has every object, with the same content.
struct Everything(Value);

impl World for Everything {
    fn look(&self, _: &Target) -> Sight {
        Sight::Ready(Arc::new(Found {
            body: self.0.clone(),
            is_final: true,
            secret_fields: vec![FieldPath::of(&["a"])],
        }))
    }
}

/// A ConfigMap's value, once all its expressions are evaluated. Each parameter and field holds `data`.
fn evaluate(text: &str, data: &str) -> Option<Value> {
    let params = json!({"a": data});
    let evaluator = Evaluator::new(params.as_object().unwrap(), [None; 2], Vec::new(), Arc::<Redactor>::default());
    let document = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"value": text}});
    let expand = |value: &mut Value, origin: &_| evaluator.expand_deferring(value, origin);
    let object: Object =
        read_edited_objects(&Source::new("a.json", document.to_string()), &mut Vec::new(), expand).pop()?;
    let (mappings, world) = (Mappings::default(), Everything(json!({"a": data})));
    let bound =
        References::of(&object, "n", &mappings).ok()?.bind(object.body().clone(), &world, &mappings, &|_| false);
    bound.faults.is_empty().then(|| bound.body["data"]["value"].clone())
}

#[test]
fn an_expression_never_panics_and_never_reads_a_value_as_code() {
    let pieces = "${{¦}}¦$¦ ¦ref(¦ref('A/b')¦terraform('t')¦cloudName('A/b', ¦params¦.a¦.?a¦[¦]¦0¦(¦)¦'¦\"¦\\¦+¦{¦}¦,¦é¦has(¦9223372036854775807¦-¦/";
    for_texts(pieces, |text| {
        evaluate(&format!("${{{{{text}}}}}"), "x");
        assert_eq!(evaluate("<${{ params.a }}|${{ ref('A/b').a }}>", text).unwrap(), format!("<{text}|{text}>"));
        assert_eq!(evaluate(&text.replace("${{", "$${{"), "x").unwrap(), text);
    });
}

#[test]
fn templates_and_the_servers_field_paths_never_panic() {
    let object = json!({"apiVersion": "a.cnrm.cloud.google.com/v1", "kind": "A", "metadata": {"name": "n"}, "spec": {"a": [{"name": "é"}], "aRef": {"name": "n", "kind": "A"}, "éRef": {"name": "n"}, "Ref": {"name": "n"}}});
    for_texts("{{¦}}¦[¦]¦|¦?¦a¦é¦.¦/¦name¦parent¦_¦spec¦=¦\"¦0¦,", |text| {
        _ = Resolver::new(&Everything(object.clone()), &Mappings::default())
            .cloud_name(&Name::parse("A/b", "n").unwrap(), Some(text));
        assert!(FieldPath::from_server(text, &object).get(&object).type_name() != "empty");
        Name::parse(text, "n");
    });
}
