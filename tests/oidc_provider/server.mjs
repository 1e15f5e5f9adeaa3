// An OpenID provider for tests. See ../oidc.py, which passes the folder of the package and options.

import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, given] = process.argv.slice(2);
const { clients, claims, accessSeconds } = JSON.parse(given);
const entry = createRequire(`${folder}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(entry));

const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: "test" }] },
  cookies: { keys: ["only-for-tests"] },
  scopes: ["openid", "offline_access", "tools"],
  rotateRefreshToken: true,
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  extraTokenClaims: (_, token) => claims[token.accountId],
  ttl: { AccessToken: accessSeconds },
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "tools", accessTokenFormat: "jwt" }),
    },
  },
});

const grants = [];
provider.on("grant.success", ({ oidc, body }) => grants.push({ type: oidc.params.grant_type, ...body }));
provider.on("grant.error", ({ oidc }, { error }) => grants.push({ type: oidc.params?.grant_type, error }));

const handle = provider.callback();
server.on("request", (request, response) => {
  if (request.url === "/test/grants") response.end(JSON.stringify(grants));
  else if (request.url === "/test/key") response.end(key.export({ format: "pem", type: "pkcs8" }));
  else handle(request, response);
});
console.log(`ready ${issuer}`);
process.stdin.on("end", () => process.exit()).resume();
