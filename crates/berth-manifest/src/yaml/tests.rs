use serde_json::json;

use super::*;

fn load(text: &str) -> Result<Vec<Value>, String> {
    let documents = load_all(&Source::new("test.yaml", text)).into_iter();
    documents.map(|loaded| loaded.map(|(value, _)| value).map_err(|problems| problems[0].to_string())).collect()
}

#[test]
fn scalars_follow_yaml_1_1() {
    for (text, expected) in [
        ("y", json!(true)),
        ("Off", json!(false)),
        ("yEs", json!("yEs")),
        ("'yes'", json!("yes")),
        ("0644", json!(420)),
        ("089", json!(89)),
        ("-0x1F", json!(-31)),
        ("1e3", json!(1000)),
        ("1_000", json!(1000)),
        (".5", json!(0.5)),
        ("9007199254740993", json!(9_007_199_254_740_993_i64)),
        ("1:30", json!("1:30")),
        ("=", json!("=")),
        ("-inf", json!("-inf")),
        ("2001-01-02", json!("2001-01-02")),
        ("!!int \"3\"", json!(3)),
        ("!!str 3", json!("3")),
        ("!!binary aGk=", json!("hi")),
        ("{on: 1, 010: 2}", json!({"true": 1, "8": 2})),
    ] {
        assert_eq!(load(&format!("a: {text}")), Ok(vec![json!({"a": expected})]), "{text}");
    }
    assert!(load("a: .inf").unwrap_err().contains("infinity"));
}

#[test]
fn merges_override_earlier_keys_and_yield_to_later_ones() {
    let loaded = load("x: &x {a: 1, b: 1, c: 1}\nz: {a: 0, <<: [{c: 2}, *x], b: 3, '<<': 4}").unwrap();
    assert_eq!(loaded[0]["z"], json!({"a": 1, "b": 3, "c": 2, "<<": 4}));
    assert!(load("z: {<<: {a: 1}, a: 2, a: 3}").unwrap_err().contains("duplicate key `a`"));
}

#[test]
fn documents_split_however_they_were_saved() {
    let expected = Ok(vec![json!({"a": "x\n---\n"}), json!({"b": 2})]);
    for text in [
        "a: |\n  x\n  ---\n---\nb: 2",
        "---\r\na: |\r\n  x\r\n  ---\r\n--- # note\r\n\r\n---\r\nb: 2\r\n---",
        "a: |\r  x\r  ---\r---\rb: 2",
        "%YAML 1.1\n---\na: |\n  x\n  ---\n...\n\u{feff}---\nb: 2\n",
    ] {
        assert_eq!(load(text), expected, "{text:?}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n");
    let mut tower = String::from("a0: &a0 x\n");
    for level in 1..12 {
        let alias = format!("*a{}", level - 1);
        bomb += &format!("a{level}: &a{level} [{}]\n", [alias.as_str(); 10].join(", "));
        tower += &format!("a{level}: &a{level} {}{alias}{}\n", "[".repeat(20), "]".repeat(20));
    }
    assert!(load(&bomb).unwrap_err().contains("aliases expand past the limit"));
    assert!(load(&tower).unwrap_err().contains("nested deeper"));
    assert!(load(&format!("{}{}", "[".repeat(200), "]".repeat(200))).unwrap_err().contains("nested deeper"));
    assert!(load("&a [*a]").unwrap_err().contains("inside its own anchor"));
}

#[test]
fn an_error_does_not_repeat_a_value() {
    for text in ["a: *hunter2", "a: !!int hunter2", "a: !hunter2!x y", "a: \"hunter2", "a: @hunter2", "a: hunter2: x"] {
        let error = load(text).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn written_text_reads_back_the_same() {
    const PIECES: &[&str] = &[
        "0", "1", "8", "_", ".", "e", "E", "x", "X", "o", "O", "b", "B", "+", "-", ":", " ", "\n", "\t", "\r", "#",
        "'", "\"", "y", "on", "null", "~", "<<", "---", "...", "{", "[", "*", "&", "!", "|", "%", "é", "\u{85}",
        "\u{2028}", "\u{feff}", "\0", "\\", "inf",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || (0..random.usize(0..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect::<String>();
    for _ in 0..20_000 {
        let value = json!({text(): text(), "list": [text(), {text(): [text()]}]});
        let written = to_string(&value).unwrap();
        assert_eq!(load(&written), Ok(vec![value]), "{written}");
    }
}
