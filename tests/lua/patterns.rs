//! The pattern functions give what Lua's own give.

use super::single_record_case;

#[test]
fn pattern_functions_follow_the_lua_manual() {
    for (call, expected) in [
        ("('hello world'):find('o w')", "[5,7]"),
        ("('a.b'):find('.', 1, true)", "[2,2]"),
        ("('abc'):find('', 10)", "[]"),
        ("('abcabc'):find('(b)()', -3)", r#"[5,5,"b",6]"#),
        (
            "(' key = value '):match('^%s*(%w+)%s*=%s*(.-)%s*$')",
            r#"["key","value"]"#,
        ),
        ("('f(a(b)c)d'):match('%b()')", r#"["(a(b)c)"]"#),
        ("('THE (quick) fox'):match('%f[%l]%a+')", r#"["quick"]"#),
        ("('x]-y'):match('[]-]+')", r#"["]-"]"#),
        ("('abc123'):match('[^a-c%s]?%d+$')", r#"["123"]"#),
        (
            "('say \"hi\" now'):match('([\"*])(.-)%1')",
            r#"["\"","hi"]"#,
        ),
        ("('abc'):gsub('', '-')", r#"["-a-b-c-",4]"#),
        ("('abc d'):gsub('%w*', '<%0>')", r#"["<abc> <d>",2]"#),
        ("('a b c'):gsub('(%w) (%w)', '%2%%%1', 1)", r#"["b%a c",1]"#),
        ("('aaa'):gsub('^a', 'b')", r#"["baa",1]"#),
        ("('$a $b'):gsub('%$(%w)', { a = 1 })", r#"["1 $b",2]"#),
        ("('a b'):gsub('%w', string.upper)", r#"["A B",2]"#),
        ("('a=1, b=2'):gmatch('(%w)=(%w)', 2)()", r#"["b","2"]"#),
    ] {
        assert_eq!(
            single_record_case(&format!("return list {{ {call} }}"), "").summarize_output(),
            expected,
            "{call}"
        );
    }
}

#[test]
fn gmatch_yields_each_empty_field_once() {
    let statements = "local l = list(); for field in ('a,,b'):gmatch('[^,]*') do list.append(l, field) end; return l";
    assert_eq!(
        single_record_case(statements, "").summarize_output(),
        r#"["a","","b"]"#
    );
}

#[test]
fn malformed_pattern_is_an_error() {
    for (pattern, cause) in [
        ("%", "ends with '%'"),
        ("[a", "missing ']'"),
        ("(a", "unfinished capture"),
        ("a)", "invalid pattern capture"),
        ("%1", "invalid capture index"),
        ("%fa", "missing '['"),
    ] {
        single_record_case(&format!("local found = ('a'):match('{pattern}')"), "")
            .assert_fails(&["udf.lua:2:", cause]);
    }
}
