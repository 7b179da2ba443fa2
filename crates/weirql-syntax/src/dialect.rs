//! Where Spark's expression grammar differs from sqlparser's.

use sqlparser::ast::{BinaryOperator, CastKind, Expr, UnaryOperator, Value};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::{interval, types};

type Parsed = Result<Expr, ParserError>;

#[derive(Debug)]
pub(crate) struct WeirqlDialect;

macro_rules! supported {
    ($($feature:ident),* $(,)?) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for WeirqlDialect {
    supported!(
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_bang_not_operator,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_cte_without_as,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_lambda_functions,
        supports_nested_comments,
        supports_order_by_all,
        supports_select_wildcard_except,
        supports_string_literal_backslash_escape,
        supports_struct_literal,
        supports_values_as_table_factor,
        supports_window_function_null_treatment_arg,
    );

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == '`'
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        ch.is_alphabetic() || ch == '_'
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        ch.is_alphanumeric() || ch == '_'
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            Token::ShiftLeft | Token::ShiftRight => {
                Some(Ok(self.prec_value(Precedence::Ampersand) + 1))
            }
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        if interval::starts_literal(parser) {
            return Some(interval::parse_literal(parser));
        }
        let [first, second] = parser.peek_tokens();
        match (first, second) {
            (Token::SingleQuotedString(_), _) => Some(Ok(adjacent_strings(parser))),
            (Token::ExclamationMark, _) => {
                Some(self.unary(parser, UnaryOperator::Not, Precedence::UnaryNot))
            }
            (Token::Tilde, _) => {
                Some(self.unary(parser, UnaryOperator::BitwiseNot, Precedence::MulDivModOp))
            }
            (Token::Word(word), Token::LParen) => match word.keyword {
                Keyword::CAST => Some(cast(parser, CastKind::Cast)),
                Keyword::TRY_CAST => Some(cast(parser, CastKind::TryCast)),
                _ => None,
            },
            (Token::Word(word), next) => {
                let starts_clause = matches!(word.keyword, Keyword::FROM | Keyword::WHERE)
                    || keyword(&next) == Keyword::BY;
                if starts_clause && keyword(&next) != Keyword::AS {
                    return Some(parser.expected_ref("an expression", parser.peek_token_ref()));
                }
                is_plain_name(word.keyword, &next)
                    .then(|| parser.parse_identifier().map(Expr::Identifier))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        let left = || Box::new(left.clone());
        if parser.consume_token(&Token::DoubleColon) {
            return Some(cast_to(parser, left(), CastKind::DoubleColon));
        }
        if parser.parse_keyword(Keyword::DIV) {
            let op = BinaryOperator::MyIntegerDivide;
            let right = parser.parse_subexpr(precedence).map(Box::new);
            return Some(right.map(|right| Expr::BinaryOp { left: left(), op, right }));
        }
        // sqlparser lets the right side of these two swallow a following AND.
        if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            let right = parser.parse_subexpr(precedence).map(Box::new);
            return Some(right.map(|right| Expr::IsDistinctFrom(left(), right)));
        }
        if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            let right = parser.parse_subexpr(precedence).map(Box::new);
            return Some(right.map(|right| Expr::IsNotDistinctFrom(left(), right)));
        }
        quantified_like(parser, left)
    }
}

impl WeirqlDialect {
    fn unary(&self, parser: &mut Parser, op: UnaryOperator, binds: Precedence) -> Parsed {
        parser.advance_token();
        Ok(Expr::UnaryOp { op, expr: Box::new(parser.parse_subexpr(self.prec_value(binds))?) })
    }
}

fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Whether a word that is not called is a column's name, however much SQL it looks like.
fn is_plain_name(word: Keyword, next: &Token) -> bool {
    let is_syntax = matches!(
        word,
        Keyword::CASE
            | Keyword::NOT
            | Keyword::NULL
            | Keyword::TRUE
            | Keyword::FALSE
            | Keyword::CURRENT_DATE
            | Keyword::CURRENT_TIMESTAMP
    );
    !is_syntax && !matches!(next, Token::SingleQuotedString(_) | Token::Arrow | Token::Period)
}

fn adjacent_strings(parser: &mut Parser) -> Expr {
    let mut span = parser.peek_token_ref().span;
    let mut text = String::new();
    while let Token::SingleQuotedString(part) = &parser.peek_token_ref().token {
        text.push_str(part);
        span = span.union(&parser.next_token().span);
    }
    Expr::Value(Value::SingleQuotedString(text).with_span(span))
}

fn cast(parser: &mut Parser, kind: CastKind) -> Parsed {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let operand = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let cast = cast_to(parser, operand, kind)?;
    parser.expect_token(&Token::RParen)?;
    Ok(cast)
}

fn cast_to(parser: &mut Parser, expr: Box<Expr>, kind: CastKind) -> Parsed {
    let data_type = types::parse_as_syntax(parser)?;
    Ok(Expr::Cast { kind, expr, data_type, array: false, format: None })
}

/// `x [NOT] LIKE ANY (a, b)` as `x [NOT] LIKE a OR x [NOT] LIKE b`, and `ALL` likewise with `AND`.
fn quantified_like(parser: &mut Parser, left: impl Fn() -> Box<Expr>) -> Option<Parsed> {
    let word = |n: usize| keyword(&parser.peek_nth_token_ref(n).token);
    let negated = word(0) == Keyword::NOT;
    let at = usize::from(negated);
    let like = Some(word(at)).filter(|like| matches!(like, Keyword::LIKE | Keyword::ILIKE))?;
    let op = match word(at + 1) {
        Keyword::ANY | Keyword::SOME => BinaryOperator::Or,
        Keyword::ALL => BinaryOperator::And,
        _ => return None,
    };
    (0..at + 2).for_each(|_| parser.advance_token());
    let test = |pattern: Expr| {
        let (expr, pattern) = (left(), Box::new(pattern));
        match like {
            Keyword::LIKE => Expr::Like { negated, any: false, expr, pattern, escape_char: None },
            _ => Expr::ILike { negated, any: false, expr, pattern, escape_char: None },
        }
    };
    let mut parse = || {
        parser.expect_token(&Token::LParen)?;
        let mut all = test(parser.parse_expr()?);
        while parser.consume_token(&Token::Comma) {
            let right = Box::new(test(parser.parse_expr()?));
            all = Expr::BinaryOp { left: Box::new(all), op: op.clone(), right };
        }
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::Nested(Box::new(all)))
    };
    Some(parse())
}
