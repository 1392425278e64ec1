// The cookie is valid under one path, which changes with each start. Only our own pages can read which.
const home = localStorage.getItem("home");
const [, prefix, ...rest] = location.pathname.split("/");
if (home && home !== `/${prefix}`) {
  location.replace(`${home}/${rest.join("/")}${prefix ? location.search + location.hash : ""}`);
}
