# Replace https://toolcrib.example.com, twice, with the address of your API.
display_information:
  name: toolcrib
  description: Claude, with your team's tools
features:
  bot_user:
    display_name: toolcrib
    always_online: true
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
      - files:read
      - groups:history
      - im:history
      - mpim:history
      - reactions:write
      - users:read
settings:
  event_subscriptions:
    request_url: https://toolcrib.example.com/slack/events
    bot_events:
      - app_mention
      - message.im
  interactivity:
    is_enabled: true
    request_url: https://toolcrib.example.com/slack/actions
  socket_mode_enabled: false
  token_rotation_enabled: false
