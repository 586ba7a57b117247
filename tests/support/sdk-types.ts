// A vendor's request and reply types, read from its SDK's declarations by the TypeScript compiler.
import { fileURLToPath } from "node:url";
import { Ajv } from "ajv";
import { API, SymbolFlags } from "typescript/sync";

/** The named types of a declaration file under node_modules, each as a JSON Schema whose objects are in `$defs`. */
export function sdkTypes(declarations, names) {
  const file = fileURLToPath(new URL(`../../node_modules/${declarations}`, import.meta.url));
  const api = new API();
  try {
    const { checker } = api.createProgram([file], { strict: true, types: [], lib: ["lib.es2022.d.ts"] }).getProject();
    const $defs = {};
    const schemaOf = (type) => {
      if (type.isLiteralType()) return { const: type.value };
      if (type.isUnionType()) {
        const members = type.getTypes().filter(({ intrinsicName }) => intrinsicName !== "undefined");
        return members.length === 1 ? schemaOf(members[0]) : { anyOf: members.map(schemaOf) };
      }
      if (type.isIntrinsicType())
        return /^(string|number|null)$/.test(type.intrinsicName) ? { type: type.intrinsicName } : {};
      // `string & {}` keeps a union of known strings open.
      const open = type.isIntersectionType() && type.getTypes().find((each) => each.isIntrinsicType());
      if (open) return schemaOf(open);
      if (checker.isArrayType(type)) return { type: "array", items: schemaOf(checker.getTypeArguments(type)[0]) };
      if (!$defs[type.id]) {
        const fields = type.getProperties();
        const required = fields.filter(({ flags }) => !(flags & SymbolFlags.Optional)).map(({ name }) => name);
        const object = { type: "object", required, properties: {} };
        $defs[type.id] = object;
        for (const [at, each] of checker.getTypeOfSymbol(fields).entries())
          object.properties[fields[at].name] = schemaOf(each);
      }
      return { $ref: `#/$defs/${type.id}` };
    };
    const module = checker.getSymbolOfSourceFile(file);
    return names.map((name) => ({
      ...schemaOf(checker.getDeclaredTypeOfSymbol(checker.getMemberInModuleExports(module, name))),
      $defs,
    }));
  } finally {
    api.close();
  }
}

/** Gives the ways in which a value departs from the type. */
export function checkerOf(schema) {
  const fits = new Ajv({ strict: false, inlineRefs: false, code: { optimize: false } }).compile(schema);
  return (value) => (fits(value) ? [] : fits.errors.map(({ instancePath, message }) => `${instancePath} ${message}`));
}

/**
 * Each field and union member of a request type, with a least request that has it. A path looks like
 * `input[]<message>.content[]<input_image>.detail=low`. Every string is `x`, and every number 1. `enter` can keep the
 * walk out of what lies below a path.
 */
export function* walk({ $defs, ...root }, enter = (_path) => true) {
  const resolved = (schema) => (schema.$ref ? $defs[schema.$ref.split("/").at(-1)] : schema);
  const membersOf = (schema) => (schema.anyOf ?? [schema]).map(resolved).filter(({ type }) => type !== "null");

  function least(schema) {
    const [first = { const: null }] = membersOf(schema);
    if ("const" in first) return first.const;
    if (first.type === "array") return [least(first.items)];
    if (first.type === "object")
      return Object.fromEntries(first.required.map((name) => [name, least(first.properties[name])]));
    return { string: "x", number: 1 }[first.type] ?? {};
  }

  /** The field whose value tells this object from the others in its union. */
  const tagOf = ({ properties = {} }) =>
    ["type", "role"].find((name) => properties[name] && membersOf(properties[name]).every((each) => "const" in each));

  function* visit(schema, path, place, above) {
    const members = membersOf(schema);
    for (const member of members) {
      if (above.includes(member)) continue;
      const tag = members.length > 1 && tagOf(member);
      const value = tag ? { [tag]: least(member.properties[tag]), ...least(member) } : least(member);
      const suffix = "const" in member ? `=${value}` : tag ? `<${value[tag]}>` : "";
      const here = path + suffix;
      if (member.type === "array") {
        if (enter(here)) yield* visit(member.items, `${here}[]`, (item) => place([item]), above);
        continue;
      }
      yield { path: here, request: place(value) };
      if (member.type !== "object" || !enter(here)) continue;
      for (const [name, field] of Object.entries(member.properties)) {
        if (name === tag && membersOf(field).length === 1) continue;
        const set = (inner) => place({ ...value, [name]: inner });
        yield* visit(field, here ? `${here}.${name}` : name, set, [...above, member]);
      }
    }
  }
  yield* visit(root, "", (request) => request, []);
}
