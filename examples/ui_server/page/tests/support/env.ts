import { existsSync } from "node:fs";

export function requiredPath(variable: string): string {
  const path = process.env[variable];
  if (!path || !existsSync(path)) throw new Error(`Set ${variable} to the path of the program.`);
  return path;
}
