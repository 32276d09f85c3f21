// For the bundler: the host provides these modules.
export default { external: [/^andon:/] };
