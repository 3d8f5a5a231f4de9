// Highlighting. Each language is a table of patterns, tried in order; no token spans lines.

import { StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { tagHighlighter, tags } from "@lezer/highlight";

const TOKENS = {
  comment: tags.comment,
  string: tags.string,
  number: tags.number,
  op: tags.operatorKeyword,
  keyword: tags.keyword,
  type: tags.typeName,
  value: tags.variableName,
  symbol: tags.className,
  label: tags.labelName,
  attribute: tags.meta,
};
type Rule = [pattern: RegExp, token: keyof typeof TOKENS | null, where?: "first on its line"];

export const highlighting = syntaxHighlighting(
  tagHighlighter(Object.entries(TOKENS).map(([name, tag]) => ({ tag, class: `token-${name}` }))),
);

function language(rules: Rule[], lineComment?: string): StreamLanguage<unknown> {
  return StreamLanguage.define({
    token(stream) {
      if (stream.eatSpace()) return null;
      const isFirst = stream.column() === stream.indentation();
      const rule = rules.find(([pattern, , where]) => (isFirst || !where) && stream.match(pattern));
      if (!rule) stream.next();
      return rule?.[1] ? `lowerdeck-${rule[1]}` : null;
    },
    tokenTable: Object.fromEntries(Object.entries(TOKENS).map(([name, tag]) => [`lowerdeck-${name}`, tag])),
    languageData: {
      commentTokens: { line: lineComment },
      indentOnInput: /^\s*\}$/,
    },
  });
}

const words = (list: string) => new RegExp(`^(?:${list.replaceAll(" ", "|")})(?![\\w.$])`);
const STRING: Rule = [/^"(?:[^"\\]|\\.)*"?/, "string"];
const NUMBER: Rule = [/^-?(?:0[xfd][\da-fA-FHR]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)/, "number"];
const WORD: Rule = [/^[\w.$]+/, null];

export const mlir = language(
  [
    [/^\/\/.*/, "comment"],
    [/^"\w+\.[\w.]+"(?=\()/, "op"],
    STRING,
    [/^%[\w.$-]+(?:#\d+)?/, "value"],
    [/^@(?:[\w.$-]+|"(?:[^"\\]|\\.)*")/, "symbol"],
    [/^\^[\w.$-]+/, "label"],
    [/^#[\w.$]+/, "attribute"],
    [/^![\w.$]+/, "type"],
    [/^0x(?!b?f(?:16|32|64)>)[\da-fA-F]+\b/, "number"],
    [/^(?:(?:\d+|\?|\*|\[\d+\])x)+/, "number"],
    NUMBER,
    [words("[su]?i\\d+ b?f\\d+ f\\dE\\w+ index none memref tensor vector complex tuple ptr"), "type"],
    [words("true false dense affine_map affine_set strided array unit loc"), "attribute"],
    [words("module return call"), "op"],
    [words("to step iter_args else do in ins outs init private public attributes kernel"), "keyword"],
    [words("blocks threads args floordiv ceildiv mod case default"), "keyword"],
    [/^[a-zA-Z_]\w*\.[\w.$]+/, "op"],
    WORD,
  ],
  "//",
);

const LLVM_INSTRUCTIONS =
  "define declare ret br switch unreachable call invoke phi select freeze alloca load store fence cmpxchg atomicrmw " +
  "getelementptr f?add f?sub f?mul [fsu]div [fsu]rem fneg shl [la]shr and or xor [if]cmp trunc [zs]ext fptrunc " +
  "fpext fpto[su]i [su]itofp ptrtoint inttoptr bitcast addrspacecast (?:extract|insert)(?:value|element) shufflevector";

export const llvm = language([
  [/^;.*/, "comment"],
  [/^(?:[\w.$-]+|"[^"]*"):/, "label", "first on its line"],
  [/^c?"[^"]*"?/, "string"],
  [/^%(?:[\w.$-]+|"[^"]*")/, "value"],
  [/^@(?:[\w.$-]+|"[^"]*")/, "symbol"],
  [/^[#!][\w.]*/, "attribute"],
  NUMBER,
  [words("i\\d+ half bfloat float double fp128 x86_fp80 ptr void label token metadata"), "type"],
  [words("true false null poison undef zeroinitializer none splat"), "attribute"],
  [words(LLVM_INSTRUCTIONS), "op"],
  [words("x"), null],
  [/^[a-z_]\w*/, "keyword"],
]);

/** Every target's assembly, and PTX. */
export const assembly = language([
  [/^(?:\/\/|;|#(?=[\s#])).*/, "comment"],
  STRING,
  [/^[\w.$]+:(?!\S)/, "label", "first on its line"],
  [/^(?:\.L|\$L)[\w.$]+/, "label"],
  [/^\.[\w.]+/, "keyword"],
  [/^[a-z][\w.:]*/, "op", "first on its line"],
  [/^%[\w.]+|^(?:[xwvqdsatf]|f[ast])\d+\b(?:\.\w+)?/, "value"],
  [/^[$#](?=[-\d])/, "number"],
  NUMBER,
  WORD,
]);

export const pipeline = language([
  [/^[\w.]+(?=\()/, "keyword"],
  [/^=(?:"[^"]*"|'[^']*'|[\w.+-]+)(?![\w.+-]*[(=])/, "number"],
  [/^[\w-]+/, "op"],
]);
